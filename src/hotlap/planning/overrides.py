"""The steps and actions that the user wants left out or replaced."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct, field

from hotlap.workflow.model import Reference


class Overrides(Struct, frozen=True):
    skip_steps: tuple[str, ...] = ()
    skip_actions: tuple[str, ...] = ()
    replace_actions: Mapping[str, Path] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)  # the names and patterns that matched something

    def skips(self, action: Reference) -> bool:
        return bool(self._matched(p for p in self.skip_actions if _names(p, action)))

    def skips_step(self, *names: str) -> bool:
        return bool(self._matched(p for p in self.skip_steps if p.lower() in map(str.lower, names)))

    def replacement(self, action: Reference) -> Path | None:
        matched = self._matched(p for p in self.replace_actions if _names(p, action))
        return self.replace_actions[matched[0]] if matched else None

    def _matched(self, patterns: Iterable[str]) -> list[str]:
        matched = list(patterns)
        self.used.update(matched)
        return matched


def _names(pattern: str, action: Reference) -> bool:
    """A pattern may leave out the version, and may have wildcards."""
    wanted = pattern.rstrip("/").lower()
    return any(fnmatchcase(name.lower(), wanted) for name in (action.name, action.text))
