"""Finds the folder of the action that a step uses, and reads its action.yml."""

import asyncio
import contextlib
import os
import shutil
import stat
from functools import partial
from pathlib import Path

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import in_daemon_thread
from hotlap.common.text import read_text
from hotlap.planning.overrides import Overrides
from hotlap.runner.environment import JobEnvironment
from hotlap.sandbox.removal import remove_tree
from hotlap.source.git import git
from hotlap.source.remotes import export_commit
from hotlap.source.snapshot import Snapshot
from hotlap.workflow.action import MANIFEST_NAMES, Action, docker_action, parse_action
from hotlap.workflow.model import Origin, Reference


class LoadedAction(Struct, frozen=True):
    action: Action
    folder: Path
    origin: Origin | None  # what `$/` means in its steps
    github: dict[str, str]  # what it adds to the `github` context


class OwnAction(Struct, frozen=True):
    """One of the user's, of which the job has a copy outside its workspace."""

    reference: Reference
    version: str


class ActionLoader:
    def __init__(
        self, environment: JobEnvironment, overrides: Overrides, snapshot: Snapshot
    ) -> None:
        self.loaded: list[Action] = []
        self.fetched: list[Origin] = []  # as often as they were loaded
        self.own: dict[str, OwnAction] = {}  # by their references, as they were first loaded
        self._folder = environment.folder
        self._follow_links = environment.follow_links
        self._remotes = environment.machine.remotes
        self._note = environment.log.note
        self._readable = environment.readable
        self._scratch_file = environment.scratch_file
        self._overrides = overrides
        self._snapshot = snapshot
        self._copying = asyncio.Lock()

    async def load(self, reference: Reference, origin: Origin | None) -> LoadedAction:
        """`origin` is what `$/` means where the action is used."""
        github = {"action_repository": "", "action_ref": ""}
        if reference.text not in self.own and (version := await self.version_of(reference, origin)):
            self.own[reference.text] = OwnAction(reference, version)
        if replacement := self._overrides.replacement(reference):
            root, path = replacement
            self._note(f"replaced the action {reference.text} with {root / path}")
            folder = await self._copied(root, _replaced(root)) / path
        elif reference.kind == "docker":
            self.loaded.append(action := docker_action(reference.text))
            return LoadedAction(action, self._folder.workspace, origin, github)
        elif reference.kind == "local":
            folder = self._follow_links(self._folder.workspace / reference.path)
        elif reference.kind == "self" and origin is None:
            folder = await self._own_repository() / reference.path
        else:
            if origin is None or reference.kind == "remote":
                origin = await self._fetch(reference)
            tree = self._remotes.tree(origin)
            folder = await self._copied(tree, Path(origin.repository, origin.ref)) / reference.path
            github = {"action_repository": origin.repository, "action_ref": origin.ref}
        self.loaded.append(action := self._read(folder, reference))
        return LoadedAction(action, folder, origin, github)

    async def version_of(self, reference: Reference, origin: Origin | None) -> str:
        """Empty unless it is the user's own."""
        if replacement := self._overrides.replacement(reference):
            return await asyncio.to_thread(_folder_version, replacement.root)
        if reference.kind == "self" and origin is None:
            return await asyncio.to_thread(_committed_version, self._snapshot, reference.path)
        return ""

    def drop_replacement(self, reference: Reference) -> None:
        """It is copied again when it is needed."""
        if replacement := self._overrides.replacement(reference):
            remove_tree(self._folder.actions / _replaced(replacement.root))

    async def _fetch(self, reference: Reference) -> Origin:
        try:
            fetched = await in_daemon_thread(
                self._remotes.fetch, reference.repository, reference.ref
            )
        except HotlapError as error:
            name = reference.name
            ways = f"--skip-action {name} leaves it out, and --action {name}=PATH"
            raise HotlapError(f"{reference.at}: {error}\n{ways} replaces it") from None
        if fetched.caveat:
            self._note(fetched.caveat)
        self.fetched.append(fetched.origin)
        return fetched.origin

    async def _copied(self, source: Path, name: Path) -> Path:
        """Each job has its own copy, since actions write into their folders."""
        target = self._folder.actions / name
        async with self._copying:
            if not target.exists():
                if not source.is_dir():
                    raise HotlapError(f"{source} is not a folder; give the folder of an action")
                await asyncio.to_thread(shutil.copytree, source, target, symlinks=True)
        return target

    async def _own_repository(self) -> Path:
        snapshot, target = self._snapshot, self._folder.actions / "_self"
        async with self._copying:
            if not target.exists():
                # Git would resolve the path that leads into a sandbox with layers.
                files = self._scratch_file("")
                await asyncio.to_thread(export_commit, Path(snapshot.origin), snapshot.sha, files)
                target.parent.mkdir(parents=True, exist_ok=True)
                await asyncio.to_thread(shutil.move, files, target)
        return target

    def _read(self, folder: Path, reference: Reference) -> Action:
        for name in MANIFEST_NAMES:
            if (folder / name).is_file():
                shown = f"{reference.text.removeprefix('./').rstrip('/')}/{name}".lstrip("/")
                return parse_action(read_text(self._readable(folder / name), shown), shown)
        for name in ("Dockerfile", "dockerfile"):
            if (folder / name).is_file():
                return docker_action(name)
        fix = "run actions/checkout before it" if reference.kind == "local" else "check its path"
        raise HotlapError(
            f"{reference.at}: {reference.text} has no action.yml or Dockerfile; {fix}"
        )


def _replaced(root: Path) -> Path:
    return Path("_replaced", *root.parts[1:])


def _committed_version(snapshot: Snapshot, folder: str) -> str:
    """The id of its tree, or of the whole repository's if a path in it may lead out of it."""
    ask = partial(git, Path(snapshot.origin), env={"GIT_DIR": "."}, check=False)
    tree = f"{snapshot.sha}:{os.path.normpath(f'/{folder}')[1:]}"
    reaches_out = ask("grep", "-lIE", r"\.\./|/\.\.", tree)
    return ask("rev-parse", f"{snapshot.sha}:" if reaches_out else tree)


def _folder_version(folder: Path) -> str:
    from hotlap.sandbox.layers.contents import entries_of, status_digest

    with contextlib.suppress(OSError):  # To load the action gives a better error.
        entries = (one for one in entries_of(str(folder.resolve())) if "/.git/" not in one[0])
        return status_digest(one for one in entries if not stat.S_ISDIR(one[1].st_mode))
    return ""
