"""The git commands of a checkout. A user's run outside the sandbox, with their credentials."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from hotlap.common.errors import HotlapError
from hotlap.runner.actions.builtin.interface import ActionStep
from hotlap.sandbox.target import Command
from hotlap.source.git import (
    QUIET_GIT,
    config_section,
    git,
    git_environment,
    null_separated,
    quoted,
)
from hotlap.source.snapshot import Snapshot, is_partial, is_shallow

_SETTINGS = {
    "core.hooksPath": "/dev/null",
    "core.autocrlf": "false",
    "core.fsync": "none",  # No job outlasts a power cut.
    "core.attributesFile": "/dev/null",
    "branch.autoSetupMerge": "true",
    "branch.autoSetupRebase": "never",
    "submodule.recurse": "false",
    "fetch.pruneTags": "false",
    "fetch.unpackLimit": "1",
    "fetch.writeCommitGraph": "false",  # It could build on a graph that is only borrowed.
    "log.showSignature": "false",
    "maintenance.auto": "false",
}


# None of them makes git, outside the sandbox, run or read anything.
_FROM_STEPS = ("core.autocrlf", "core.eol", "core.symlinks", "lfs.fetchinclude", "lfs.fetchexclude")


@dataclass(frozen=True)
class Clone:
    BRANCHES: ClassVar = "+refs/heads/*:refs/remotes/origin/*"
    TAGS: ClassVar = "+refs/tags/*:refs/tags/*"

    step: ActionStep
    folder: Path
    settings: Mapping[str, str]  # may hold a token, so they pass in the environment
    depth: int  # 0 for all history
    lender: Path | None = None  # a repository whose objects count as this one's
    from_steps: Mapping[str, str] = field(default_factory=dict)  # what those have set globally

    async def git(self, *arguments: str) -> str:
        machine = self.step.machine
        own = {**machine.env, **QUIET_GIT} if machine.is_sealed else git_environment()
        env = own | {"GIT_LFS_SKIP_SMUDGE": "1"}
        if self.lender:
            env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = quoted(str(self.lender / "objects"))
        count = int(env.get("GIT_CONFIG_COUNT") or 0)
        for key, value in {**_SETTINGS, **self.from_steps, **self.settings}.items():
            env |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
            env["GIT_CONFIG_COUNT"] = str(count := count + 1)
        command = Command(["git", *arguments], str(self.folder), env)
        # An earlier step can leave settings in .git that make git run any command.
        return await self.step.output_of(command, outside=not machine.is_sealed)

    async def try_git(self, *arguments: str) -> str | None:
        try:
            return await self.git(*arguments)
        except HotlapError:
            return None

    async def with_settings_of_steps(self) -> "Clone":
        """Those that earlier steps gave `git config --global`, and that shape the files."""
        query, listed = ("config", "--global", "-lz"), ""
        # There may be no such file, or in a container no git.
        with contextlib.suppress(HotlapError):
            listed = await self.step.capture(["git", *query]) if self.step.follows_others else ""
        entries = [one for one in null_separated(listed) if one.partition("\n")[0] in _FROM_STEPS]
        if not entries:
            return self
        users = null_separated(await asyncio.to_thread(git, Path("/"), *query, check=False))
        added = (one.partition("\n") for one in entries if one not in users)
        return replace(self, from_steps={key: value for key, _, value in added})

    @contextlib.asynccontextmanager
    async def borrowing(self, snapshot: Snapshot | None) -> AsyncIterator["Clone"]:
        """Within the block, fetching the snapshot moves no objects. They are copied at its end.

        That spares git unpacking and hashing each one, which is most of what a fetch does.
        """
        has_objects = any(self.folder.glob(".git/objects/pack/*.pack"))
        if snapshot is None or has_objects or is_shallow(snapshot) or is_partial(snapshot):
            yield self
            return
        # Left to itself, git would walk the history of all the lender's refs.
        tips = {"core.alternateRefsCommand": f"echo {snapshot.sha}; true"}
        borrower = replace(self, lender=Path(snapshot.origin), settings={**self.settings, **tips})
        yield borrower
        quickly = ("--window=0", "--no-write-bitmap-index")
        await borrower.git("-c", "pack.compression=1", "repack", "-adnq", *quickly)

    def add_config(self, settings: Mapping[str, str]) -> None:
        path = self.step.readable(self.folder / ".git/config")
        text = path.read_text()
        sections = (config_section(key, value) for key, value in settings.items())
        path.write_text(text + "".join(section for section in sections if section not in text))

    async def default_branch(self, source: str) -> str:
        for line in (await self.git("ls-remote", "--symref", "--", source, "HEAD")).split("\n"):
            if line.startswith("ref: "):
                return line.split()[1]
        raise HotlapError(f"{source} has no default branch; name one with the ref input")

    async def branches_and_tags(self, source: str) -> list[str]:
        listed = await self.git("ls-remote", "--refs", "--heads", "--tags", "--", source)
        return [line.split("/", 2)[2] for line in listed.split("\n") if "\trefs/" in line]

    async def fetch(self, source: str, refspecs: list[str], options: list[str]) -> None:
        if self.depth:
            options = [*options, f"--depth={self.depth}"]
        elif (self.folder / ".git/shallow").exists():
            options = [*options, "--unshallow"]
        fixed = ("-q", "--prune", "--no-recurse-submodules", "--update-shallow")
        await self.git("fetch", *fixed, *options, "--", source, *refspecs)

    async def pull_large_files(self, snapshot: Snapshot | None) -> None:
        own = snapshot and snapshot.git_dir
        source = ["-c", f"lfs.url={Path(own).absolute().as_uri()}"] if own else []
        await self.git("lfs", "install", "--local", "--skip-repo")
        await self.git(*source, "lfs", "pull")

    async def update_submodules(
        self, snapshot: Snapshot | None, *, recursive: bool, lfs: bool
    ) -> None:
        """Takes each from the user's working tree if it is there, and else from its URL."""
        query = ("config", "-zf", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
        staged = await self.git("ls-files", "-z", "--stage")
        for entry in (await self.try_git(*query) or "").split("\0")[:-1]:
            key, _, path = entry.partition("\n")
            if f"\t{path}\0" not in staged:
                continue  # .gitmodules often outlives a submodule.
            own = snapshot.submodules.get(path) if snapshot else None
            await self._update_submodule(key.removesuffix(".path"), path, own)
            inner = replace(self, folder=self.folder / path)
            if lfs:
                await inner.pull_large_files(own)
            if recursive:
                await inner.update_submodules(own, recursive=True, lfs=lfs)

    async def _update_submodule(self, section: str, path: str, own: Snapshot | None) -> None:
        depth = [f"--depth={self.depth}"] if self.depth else []
        update = ("submodule", "-q", "update", "--force", *depth, "--", path)
        await self.git("submodule", "-q", "init", "--", path)
        if own:
            url = f"{section}.url={Path(own.origin).as_uri()}"
            local = ("-c", "protocol.file.allow=always", "-c", url)
            is_done = await self.try_git(*local, *update) is not None
            await self.git("submodule", "-q", "sync", "--", path)
            if is_done:
                return
        await self.git(*update)
