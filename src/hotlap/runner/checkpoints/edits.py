"""Brings the user's edits into the checkouts of a resumed job, and leaves all else in them."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.state import CheckoutRecord
from hotlap.sandbox.removal import remove_tree
from hotlap.sandbox.target import Command
from hotlap.source.payloads import text_at
from hotlap.source.snapshot import Snapshot

_SETTINGS = ("safe.directory=*", "core.hooksPath=/dev/null", "maintenance.auto=false")
_MAX_NAMED = 5


async def bring_edits(job: RunningJob, earlier: Mapping[str, Any]) -> None:
    """`earlier` is the saved job's `github` context.

    Git runs where the job's steps do: by now they may have configured the clone.
    """
    snapshot = job.run.snapshot
    earlier_head = snapshot.head and text_at(earlier["event"], "pull_request", "head", "sha")
    current = {snapshot.sha, snapshot.head, ""}
    if {earlier["sha"], *(one.commit for one in job.checkouts.values())} <= current:
        return
    head = "" if job.checkouts else await _Clone(job, job.folder.workspace).head()
    if head and head in (earlier["sha"], earlier_head):
        job.checkouts["."] = CheckoutRecord(".", head)  # A script made this clone.
    own = [one for one in job.checkouts.values() if one.commit]
    edited: list[str] = []
    for checkout in own:
        clone = _Clone(job, job.folder.workspace / checkout.path)
        sha = snapshot.head if checkout.commit == earlier_head else snapshot.sha
        try:
            edited += await clone.move(checkout.commit, structs.replace(snapshot, sha=sha))
        except HotlapError as error:
            fix = "run it again without --from-step"
            raise HotlapError(
                f"cannot bring the edits into {clone.folder}; {fix}\n{error}"
            ) from None
        job.checkouts[checkout.path] = structs.replace(checkout, commit=sha)
    if (job.folder.actions / "_self").is_dir():
        remove_tree(job.folder.actions / "_self")  # It is exported again when it is needed.
    if edited:
        job.log.note(f"brought in edits that its earlier steps have not seen: {_listed(edited)}")
    elif not own:
        job.log.note(
            "it had no checkout of this commit, so only edits to the workflow were brought in"
        )


async def name_own_changes(job: RunningJob) -> None:
    """A formatter that fails as it fixes, or a fix in the shell, makes only this copy pass."""
    changed: list[str] = []
    for checkout in (one for one in job.checkouts.values() if one.commit):
        clone = _Clone(job, job.folder.workspace / checkout.path)
        with contextlib.suppress(HotlapError):  # A step may have removed the clone.
            changed += await clone.differing(checkout.commit)
    if changed:
        job.log.note(
            f"not as in your working tree, but as a step or shell left them: {_listed(changed)}"
        )


@dataclass(frozen=True)
class _Clone:
    job: RunningJob
    folder: Path

    async def head(self) -> str:
        try:
            return await self._git("rev-parse", "HEAD") if (self.folder / ".git").exists() else ""
        except HotlapError:
            return ""

    async def move(self, old: str, snapshot: Snapshot) -> list[str]:
        """Writes only the files that differ, so that a build sees the others as up to date."""
        is_shallow = await self._git("rev-parse", "--is-shallow-repository") == "true"
        depth = [f"--depth={await self._git('rev-list', '--count', old)}"] if is_shallow else []
        options = ("-q", "--no-tags", "--no-recurse-submodules", "--update-shallow", *depth)
        await self._git("fetch", *options, "--", Path(snapshot.origin).as_uri(), snapshot.sha)
        edited = await self.differing(old, snapshot.sha)
        if both := sorted(set(edited) & set(await self.differing(old))):
            self.job.log.note(f"the edits replaced what its steps had written to {_listed(both)}")
        lfs = ("-c", f"lfs.url={Path(snapshot.git_dir).absolute().as_uri()}")
        await self._git(*lfs, "read-tree", "--reset", "-u", old, snapshot.sha)
        if await self.head() == old:  # A commit of the job's own stays.
            await self._git("update-ref", "HEAD", snapshot.sha)
        for path, inner in snapshot.submodules.items():
            submodule = _Clone(self.job, self.folder / path)
            if (head := await submodule.head()) not in ("", inner.sha):
                edited += [f"{path}/{name}" for name in await submodule.move(head, inner)]
        return edited

    async def differing(self, *commits: str) -> list[str]:
        options = ("--name-only", "-z", "--no-renames", "--ignore-submodules")
        return (await self._git("diff", *options, *commits, "--")).split("\0")[:-1]

    async def _git(self, *arguments: str) -> str:
        target = self.job.target
        settings = (word for setting in _SETTINGS for word in ("-c", setting))
        # Without the ceiling, git would go on to a repository above a clone that a step removed.
        env = {**target.env, "GIT_CEILING_DIRECTORIES": os.fspath(self.folder.parent)}
        command = Command(["git", *settings, *arguments], str(self.folder), env)
        return await self.job.environment.commands.output_of(target, command)


def _listed(files: list[str]) -> str:
    names = list(dict.fromkeys(files))
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
