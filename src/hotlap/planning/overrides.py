"""The steps and actions that the user wants left out or replaced."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field, structs

from hotlap.common.errors import InvalidInput, Position
from hotlap.workflow.model import Reference
from hotlap.workflow.nodes import Scalar
from hotlap.workflow.steps import read_reference


class ActionFolder(NamedTuple):
    root: Path  # A job gets all of it, since an action may use the rest of its repository.
    path: str = ""  # of the action


class Overrides(Struct, frozen=True):
    skip_steps: tuple[str, ...] = ()
    skip_actions: tuple[str, ...] = ()
    replace_actions: Mapping[str, Path | Reference] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)  # the names and patterns that matched something

    def skips(self, action: Reference) -> bool:
        return bool(self._matched(p for p in self.skip_actions if names_action(p, action)))

    def skips_step(self, *names: str) -> bool:
        return bool(self._matched(p for p in self.skip_steps if p.lower() in map(str.lower, names)))

    def replacement(self, action: Reference) -> ActionFolder | None:
        """The folder that takes the place of the action, or else of its whole repository."""
        if found := self._replacement(action):
            return ActionFolder(found) if isinstance(found, Path) else None
        if action.kind == "remote" and action.path:
            whole = structs.replace(action, text=f"{action.repository}@{action.ref}", path="")
            if isinstance(root := self._replacement(whole), Path) and (root / action.path).is_dir():
                return ActionFolder(root, action.path)
        return None

    def action_for(self, action: Reference) -> Reference:
        """The other action that takes its place, or else itself."""
        found = self._replacement(action)
        return structs.replace(found, at=action.at) if isinstance(found, Reference) else action

    def _replacement(self, action: Reference) -> Path | Reference | None:
        matched = self._matched(p for p in self.replace_actions if names_action(p, action))
        return self.replace_actions[matched[0]] if matched else None

    def _matched(self, patterns: Iterable[str]) -> list[str]:
        matched = list(patterns)
        self.used.update(matched)
        return matched


def read_replacement(written: str | Path, start: Path) -> Path | Reference:
    """A folder, taken from `start`. Where there is none, it may be what a step could use."""
    folder = start / os.path.expanduser(written)
    if isinstance(written, str) and not written.startswith((".", "/", "~")) and not folder.is_dir():
        with suppress(InvalidInput):
            return read_reference(Scalar(Position(written), written))
    return folder


def names_action(pattern: str, action: Reference) -> bool:
    """A pattern may leave out the version, and may have wildcards."""
    wanted = pattern.rstrip("/").lower()
    return any(fnmatchcase(name.lower(), wanted) for name in (action.name, action.text))
