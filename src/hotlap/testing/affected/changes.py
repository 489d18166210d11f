"""What has changed since a run was learnt, and which of its tests that can reach."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import PurePath

from hotlap.testing.affected.files import LINK, MISSING, ProjectFiles
from hotlap.testing.affected.outline import NOTHING_ON_IMPORT, Outline, is_test_file
from hotlap.testing.affected.usage import (
    CONTENT,
    LIBRARY,
    NAMES,
    ON_IMPORT,
    SKELETON,
    UNSEEN,
    FilePart,
    Usage,
    numbers_in,
)
from hotlap.testing.results import Priority, RunReason

_NATIVE_SOURCE = re.compile(
    r".*\.(c|cc|cpp|cxx|h|hh|hpp|inl|cu|cuh|hip|m|mm|metal|f|f90|rs|pyx|pxd|pxi|cmake)"
)
_VAGUENESS = {CONTENT: 1, SKELETON: 2, UNSEEN.name: 3}
_SETTINGS = ("conftest.py", "setup.py", "sitecustomize.py")
# Unless a test reads them, these reach none.
_FOR_PEOPLE = re.compile(
    r"(.*/)?([^/]*\.(md|mdx|rst|pyi)|(README|LICEN[CS]E|NOTICE|AUTHORS|CHANGE(S|LOG))(\.txt)?"
    r"|CODEOWNERS|\.gitignore|\.hotlap-quarantine|\.test_durations|\.pre-commit-config\.yaml)"
    r"|docs?/.*\.(txt|png|jpe?g|gif|svg|css|html)"
)


class ChangesSinceRun:
    def __init__(
        self,
        usage: Usage,
        files: ProjectFiles,
        conditions: Mapping[str, str],
        data_files: Container[str],  # those that some test was seen to use
        ignored: Sequence[str],
    ) -> None:
        self.usage = usage
        self._files, self._data_files, self._ignored = files, data_files, ignored
        self._at_start = int.from_bytes(usage.at_start)
        self._reasons: dict[int, RunReason | None] = {}  # by the changed parts that a test used
        self.of_conditions = [
            name
            for name in _differing(usage.conditions, conditions)
            if not self._is_ignored(name.rpartition(" ")[2])
        ]

    def reason_to_run(self, uses: bytes) -> RunReason | None:
        """For a test that passed then. The most particular reason is the most telling."""
        changed = int.from_bytes(uses) & self._changed_parts
        if changed not in self._reasons:
            self._reasons[changed] = self._reason_for(changed)
        return self._reasons[changed]

    def _reason_for(self, changed: int) -> RunReason | None:
        if (own := changed & ~self._at_start) and (part := self._first_of(own)) != UNSEEN:
            return RunReason(Priority.REACHED, _describe(part))
        if self._unjudged:
            return RunReason(Priority.OTHER, self._unjudged)
        if changed & self._at_start:
            part = self._first_of(changed & self._at_start)
            suffix = "" if part.name in (ON_IMPORT, LIBRARY) else ", and is used before any test"
            return RunReason(Priority.OTHER, _describe(part) + suffix)
        return RunReason(Priority.OTHER, "a program ran that cannot be watched") if own else None

    def _first_of(self, bits: int) -> FilePart:
        """Not by their numbers, which differ from run to run."""
        parts = (self.usage.parts[number] for number in numbers_in(bits))
        return min(parts, key=lambda part: (_VAGUENESS.get(part.name, 0), part))

    @cached_property
    def _changed_parts(self) -> int:
        parts = enumerate(self.usage.parts)
        return sum(1 << number for number, part in parts if self._has_changed(part))

    def _has_changed(self, part: FilePart) -> bool:
        if not (then := self.usage.files.get(part.path)):
            return True
        if then.digest == self._files.digest(part.path) or self._is_ignored(part.path):
            return False
        if not then.outline or part.name in (CONTENT, LIBRARY, NAMES):
            return True
        if part.name == ON_IMPORT and is_test_file(part.path):
            if PurePath(part.path).stem in self._imported_tests:
                part = FilePart(part.path, SKELETON)
            elif self._files.digest(part.path) == MISSING:
                return then.outline.on_import != NOTHING_ON_IMPORT
        now = self._files.outline(part.path)
        return not now or _digest_of(part.name, now) != _digest_of(part.name, then.outline)

    @cached_property
    def _imported_tests(self) -> set[str]:
        outlines = (one.outline for one in self.usage.files.values() if one.outline)
        return {name for outline in outlines for name in outline.imported_tests}

    @cached_property
    def _unjudged(self) -> str:
        """Why every test must run, or else nothing."""
        if self.of_conditions:
            return f"{self.of_conditions[0]} changed"
        paths = _differing(self.usage.versions, self._files.versions)
        reasons = (self._why_unjudged(path) for path in paths if not self._is_ignored(path))
        return next(filter(None, reasons), "")

    def _why_unjudged(self, path: str) -> str:
        then, now = self.usage.versions.get(path, ""), self._files.versions.get(path, "")
        change = f"{path} {'changed' if then and now else 'is new' if now else 'is gone'}"
        if _NATIVE_SOURCE.fullmatch(path):
            return f"the native source {change}"
        if then.startswith(LINK) or now.startswith(LINK):
            return f"the link {change}"
        if path.endswith(".py"):
            return "" if self._is_python_judged(path, bool(then), bool(now)) else change
        if _FOR_PEOPLE.fullmatch(path):
            return ""
        if not then or path not in self._data_files:
            return f"{change}, and no test was seen to read it"
        return "" if self.usage.sees_native_reads else f"{change}, and native code may read it"

    def _is_python_judged(self, path: str, was_there: bool, is_there: bool) -> bool:
        """A module that comes or goes may be found by a search, or hide another."""
        if is_test_file(path) and not was_there:
            outline = self._files.outline(path)
            return outline is not None and outline.on_import == NOTHING_ON_IMPORT
        if PurePath(path).name in _SETTINGS and path not in self.usage.files:
            return False
        return is_test_file(path) or (was_there and is_there)

    def _is_ignored(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._ignored)


def _differing(then: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    return iter(sorted({name for name, _ in then.items() ^ now.items()}))


def _digest_of(name: str, outline: Outline) -> str:
    if name in outline.functions:
        return outline.functions[name].digest
    return {ON_IMPORT: outline.on_import, SKELETON: outline.skeleton}.get(name, MISSING)


def _describe(part: FilePart) -> str:
    forms = {
        ON_IMPORT: "import-time code in {} changed",
        SKELETON: "the definitions in {} changed",
        CONTENT: "{} changed",
        LIBRARY: "the native library {} changed",
        NAMES: "the folder {} has other files",
    }
    return forms.get(part.name, f"{part.name} in {{}} changed").format(part.path)
