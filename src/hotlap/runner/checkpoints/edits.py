"""Reads and changes tracked files in the checkouts of a kept job, and leaves all else in them.

Git runs in the job's sandbox: by now its steps may have configured the clone. Files go by their
paths from the workspace.
"""

import contextlib
import os
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.state import CheckoutRecord
from hotlap.sandbox.ownership import reclaim_tree
from hotlap.sandbox.removal import remove_tree
from hotlap.sandbox.target import Command
from hotlap.source.payloads import text_at
from hotlap.source.snapshot import Snapshot

_SETTINGS = ("safe.directory=*", "core.hooksPath=/dev/null", "maintenance.auto=false")
_PATHS_A_COMMAND = 200
_SET_ASIDE = "shell-changes"  # in the job's slot, where they outlast a resume that fails early


async def adopt_clone(job: RunningJob, earlier: Mapping[str, Any]) -> None:
    """One that a script made counts as a checkout. `earlier` is the kept job's `github` context."""
    head = "" if job.checkouts else await _Clone(job, ".").head()
    if head and head in (earlier["sha"], _merged_head(job, earlier)):
        job.checkouts["."] = CheckoutRecord(".", head)


def _merged_head(job: RunningJob, github: Mapping[str, Any]) -> str:
    return job.run.snapshot.head and text_at(github["event"], "pull_request", "head", "sha")


async def own_changes(job: RunningJob) -> list[str]:
    """The files that are not as they were checked out."""
    changed: list[str] = []
    async for clone, commit in _clones(job):
        with contextlib.suppress(HotlapError):  # A step may have removed the clone.
            changed += await clone.differing(commit)
    return changed


async def as_patch(job: RunningJob) -> bytes:
    """What `own_changes` names, with paths from the top of the repository."""
    patches: dict[bytes, str] = {}
    for checkout in [one for one in job.checkouts.values() if one.commit]:
        top, found = _Clone(job, checkout.path), b""
        async for clone, commit in _with_submodules(top, checkout.commit):
            found += await clone.patch(commit, clone.prefix.removeprefix(top.prefix))
        patches |= {found: checkout.path} if found else {}
    if len(patches) > 1:
        problem = f"the job changed several checkouts ({', '.join(patches.values())})"
        raise HotlapError(f"{problem}; use `git diff` in `hotlap shell`")
    return next(iter(patches), b"")


async def bring_edits(job: RunningJob, earlier: Mapping[str, Any]) -> dict[str, bool]:
    """Gives the files that the user has edited, and for each whether that has removed it.

    A submodule whose edits cannot be brought in is among them, with a slash at its end.
    """
    snapshot = job.run.snapshot
    own = [one for one in job.checkouts.values() if one.commit]
    if {earlier["sha"], *(one.commit for one in own)} <= {snapshot.sha, snapshot.head}:
        return {}
    edited: dict[str, bool] = {}
    for checkout in own:
        sha = snapshot.head if checkout.commit == _merged_head(job, earlier) else snapshot.sha
        wanted = structs.replace(snapshot, sha=sha)
        try:
            edited |= await _Clone(job, checkout.path).move(checkout.commit, wanted)
        except HotlapError as error:
            raise _cannot("bring the edits into", checkout.path, job, error) from None
        job.checkouts[checkout.path] = structs.replace(checkout, commit=sha)
    if (job.folder.actions / "_self").is_dir():
        remove_tree(job.folder.actions / "_self")  # It is exported again when it is needed.
    return edited


async def undo_changes(job: RunningJob, paths: Collection[str]) -> None:
    left = set(paths)
    clones = [one async for one in _clones(job)] if left else []
    for clone, commit in sorted(clones, key=lambda one: -len(one[0].prefix)):  # the innermost first
        inside = {path for path in left if path.startswith(clone.prefix)}
        left -= inside
        try:
            await clone.restore(commit, sorted(inside))
        except HotlapError as error:
            raise _cannot("undo the failed step's changes in", clone.path, job, error) from None


async def drop_clones(job: RunningJob, paths: Collection[str], by_hand: Collection[str]) -> None:
    """Without its .git, a checkout empties the folder. What a shell changed there is set aside."""
    for checkout in [job.checkouts[path] for path in paths if path in job.checkouts]:
        top = _Clone(job, checkout.path)
        await reclaim_tree(job.folder, top.folder)
        async for clone, commit in _with_submodules(top, checkout.commit):
            changed = await clone.differing(commit) if by_hand else []
            if names := [path.removeprefix(clone.prefix) for path in changed if path in by_hand]:
                (folder := job.folder.slot / _SET_ASIDE).mkdir(exist_ok=True)
                patch = await clone.patch(commit, "", names)
                (folder / quote(clone.prefix + "HEAD", safe="")).write_bytes(patch)
        await top.forget()
        del job.checkouts[checkout.path]


async def put_back_shell_changes(job: RunningJob) -> None:
    """Those whose clones have been made anew."""
    for file in sorted((job.folder.slot / _SET_ASIDE).glob("*")):
        clone = _Clone(job, os.path.dirname(unquote(file.name)) or ".")
        if await clone.head():
            try:
                await clone.apply(file.read_bytes())
            except HotlapError as error:
                job.log.note(f"not restored: a shell's changes, as {error}")
            file.unlink()


def _cannot(what: str, path: str, job: RunningJob, error: HotlapError) -> HotlapError:
    fix = "run it again without --from-step"
    return HotlapError(f"cannot {what} {job.folder.workspace / path}; {fix}\n{error}")


async def _clones(job: RunningJob) -> AsyncIterator[tuple["_Clone", str]]:
    """Those of the run's own commit and of its submodules, each with its commit."""
    for checkout in [one for one in job.checkouts.values() if one.commit]:
        async for one in _with_submodules(_Clone(job, checkout.path), checkout.commit):
            yield one


async def _with_submodules(clone: "_Clone", commit: str) -> AsyncIterator[tuple["_Clone", str]]:
    yield clone, commit
    for path in _submodule_paths(clone.job.run.snapshot):
        if head := await (submodule := clone.submodule(path)).head():
            yield submodule, head


def _submodule_paths(snapshot: Snapshot) -> Iterable[str]:
    for path, inner in snapshot.submodules.items():
        yield path
        yield from (f"{path}/{deeper}" for deeper in _submodule_paths(inner))


@dataclass(frozen=True)
class _Clone:
    job: RunningJob
    path: str

    @property
    def folder(self) -> Path:
        return self.job.folder.workspace / self.path

    @property
    def prefix(self) -> str:
        return "" if self.path == "." else f"{self.path}/"

    def submodule(self, path: str) -> "_Clone":
        return _Clone(self.job, self.prefix + path)

    async def head(self) -> str:
        try:
            return await self._git("rev-parse", "HEAD") if (self.folder / ".git").exists() else ""
        except HotlapError:
            return ""

    async def move(self, old: str, snapshot: Snapshot) -> dict[str, bool]:
        """Writes only the files that differ, so that a build sees the others as up to date."""
        is_shallow = await self._git("rev-parse", "--is-shallow-repository") == "true"
        depth = [f"--depth={await self._git('rev-list', '--count', old)}"] if is_shallow else []
        options = ("-q", "--no-tags", "--no-recurse-submodules", "--update-shallow", *depth)
        await self._git("fetch", *options, "--", Path(snapshot.origin).as_uri(), snapshot.sha)
        edited = dict.fromkeys(await self.differing(old, snapshot.sha), False)
        edited |= dict.fromkeys(await self.differing("--diff-filter=D", old, snapshot.sha), True)
        await self._git(*_large_files(snapshot), "read-tree", "--reset", "-u", old, snapshot.sha)
        if await self.head() == old:  # A commit of the job's own stays.
            await self._git("update-ref", "HEAD", snapshot.sha)
        for path, inner in snapshot.submodules.items():
            submodule = self.submodule(path)
            if (head := await submodule.head()) not in ("", inner.sha):
                edited |= await submodule.move(head, inner)
        # The others came from their URLs, and only a checkout can fetch them again.
        at_hand = {*edited, *(self.prefix + path for path in snapshot.submodules)}
        for path in await self.differing("--ignore-submodules=none", old, snapshot.sha):
            if path not in at_hand and await _Clone(self.job, path).head():
                edited[f"{path}/"] = False
        return edited

    async def restore(self, commit: str, paths: list[str]) -> None:
        names = [path.removeprefix(self.prefix) for path in paths]
        checkout = (*_large_files(self.job.run.snapshot), "--literal-pathspecs", "checkout", "-q")
        for start in range(0, len(names), _PATHS_A_COMMAND):
            await self._git(*checkout, commit, "--", *names[start : start + _PATHS_A_COMMAND])

    async def patch(self, commit: str, prefix: str, names: Collection[str] = ()) -> bytes:
        file = self.job.environment.scratch_file(".patch")
        plain = ("--binary", "--no-color", "--no-ext-diff", "--no-textconv", "--unified=3")
        places = (f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}")
        output = f"--output={self.job.environment.host.path(file)}"
        options = (*plain, "--no-renames", "--ignore-submodules", *places, output)
        await self._git("--literal-pathspecs", "diff", *options, commit, "--", *names)
        return self.job.environment.readable(file).read_bytes()

    async def apply(self, patch: bytes) -> None:
        (file := self.job.environment.scratch_file(".patch")).write_bytes(patch)
        # To write the index, git reads other files too, which would count for the checkout.
        index = ["--index"] if b"\nnew file mode " in patch else []
        await self._git(
            "apply", *index, "--whitespace=nowarn", self.job.environment.host.path(file)
        )

    async def forget(self) -> None:
        if (self.folder / ".git").exists():
            await self._run("rm", "-rf", ".git")

    async def differing(self, *arguments: str) -> list[str]:
        options = ("--name-only", "-z", "--no-renames", "--ignore-submodules")
        names = (await self._git("diff", *options, *arguments, "--")).split("\0")[:-1]
        return [self.prefix + name for name in names]

    async def _git(self, *arguments: str) -> str:
        settings = (word for setting in _SETTINGS for word in ("-c", setting))
        return await self._run("git", *settings, *arguments)

    async def _run(self, *argv: str) -> str:
        target = self.job.environment.host  # A container's image may have no git.
        # Without the ceiling, git would go on to a repository above a clone that a step removed.
        env = {**target.env, "GIT_CEILING_DIRECTORIES": os.fspath(self.folder.parent)}
        command = Command(argv, str(self.folder), env)
        return await self.job.environment.commands.output_of(target, command)


def _large_files(snapshot: Snapshot) -> tuple[str, str]:
    return "-c", f"lfs.url={Path(snapshot.git_dir).absolute().as_uri()}"
