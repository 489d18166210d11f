"""Turns the logs of pytest's processes into the parts of the project that each test depends on.

That is more than it ran: an earlier test may have imported, loaded or cached something for it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from hotlap.testing.affected.files import ProjectFiles
from hotlap.testing.affected.outline import Function, is_test_file
from hotlap.testing.affected.usage import (
    CONTENT,
    LIBRARY,
    NAMES,
    ON_IMPORT,
    SKELETON,
    UNSEEN,
    FilePart,
    PartNumbers,
)
from hotlap.testing.history.durations import file_of

_KEPT, _PROCESS = FilePart("", "<kept>"), FilePart("", "<process>")
_WITHOUT_A_PATH = {"unseen": UNSEEN, "kept": _KEPT, "process": _PROCESS}
_WHOLE = {"file": CONTENT, "folder": NAMES, "library": LIBRARY, "mapped": LIBRARY}


class _Line(Struct, frozen=True, array_like=True):
    """As `inside/recording/hotlap_usage.py` writes it. A use is named by its place in the log."""

    user: tuple[Literal["session", "test", "fixture"], str]
    uses: list[int]
    of_children: list[int]
    natively: list[int]
    calls: list[tuple[int, int]]
    new: list[tuple[str, str, int]]
    # If any, the next test uses the functions outside this file too, and what this one was given.
    carries_outside: str
    fixtures: list[str] | None  # on a test's last line
    sees_native_reads: bool


class Dependencies:
    """Of all processes, as bits. A test that ran in several has the parts of them all."""

    def __init__(self, files: ProjectFiles, numbers: PartNumbers) -> None:
        self.tests: dict[str, int] = defaultdict(int)
        self.at_start = 0
        self.sees_native_reads = True
        self._files, self._numbers = files, numbers
        self._name_of = cache(files.name_of)
        self._functions_by_line = cache(self._read_functions_by_line)

    def read(self, log: Path) -> None:
        process = _Process(self._files)
        parts: list[FilePart | None] = []
        loaded: set[str] = set()  # the libraries whose first user is known
        kept = 0
        own: dict[tuple[str, str], int] = defaultdict(int)
        for line in _lines(log):
            self.sees_native_reads &= line.sees_native_reads
            loaded.update(self._name_of(path) for kind, path, _ in line.new if kind == "library")
            for kind, path, number in line.new:
                is_known = kind == "mapped" and self._name_of(path) in loaded
                parts.append(None if is_known else self._part(kind, path, number))
            used, newly_kept = process.follow(line, parts)
            if line.user[0] == "session":
                used, newly_kept = set(filter(_reaches_all, used)), set()
            kept |= self.bits(newly_kept)
            own[line.user] |= self.bits(used)
            if line.fixtures is not None:
                bits = own.pop(line.user) | kept
                for name in line.fixtures:
                    bits |= own.get(("fixture", name), 0)
                self.tests[line.user[1]] |= bits
        self.at_start |= own["session", ""]

    def of_test(self, test: str, root: str) -> int:
        """One that ran no function of its own file, as a doctest, depends on all of that file."""
        path, bits = self._name_of(f"{root}/{file_of(test)}"), self.tests[test]
        is_divided = bits & self.bits([FilePart(path, SKELETON)])
        return bits if is_divided else bits | self.bits([FilePart(path, CONTENT)])

    def bits(self, parts: Iterable[FilePart]) -> int:
        bits = 0
        for part in parts:
            bits |= 1 << self._numbers[part]
        return bits

    def _part(self, kind: str, absolute: str, line: int) -> FilePart | None:
        if kind in _WITHOUT_A_PATH:
            return _WITHOUT_A_PATH[kind]
        path = self._name_of(absolute)
        is_outside = path.startswith("/") and "-packages/" not in path
        if not path or (is_outside and kind not in ("code", "library")):
            return None
        if path not in self._files.versions and self._is_made_by_tests(kind, path):
            return None
        if kind in _WHOLE:
            return FilePart(path, _WHOLE[kind])
        if (functions := self._functions_by_line(path)) is None:
            return FilePart(path, CONTENT)
        return FilePart(path, functions.get(line, SKELETON if line else ON_IMPORT))

    def _read_functions_by_line(self, path: str) -> dict[int, str] | None:
        if not (outline := self._files.outline(path)):
            return None
        spans = ((name, span) for name, one in outline.functions.items() for span in one.lines)
        return {line: name for name, (first, last) in spans for line in range(first, last + 1)}

    def _is_made_by_tests(self, kind: str, path: str) -> bool:
        """A missing data file is a dependency, and so is what is built or installed meanwhile."""
        if not (self._files.root / path).exists():
            return kind != "file"
        is_built = kind != "file" and (not path.startswith("/") or "-packages/" in path)
        return not is_built and self._files.was_written(path)


class _Process:
    """Works out what stays in a process's memory from one test to the next."""

    def __init__(self, files: ProjectFiles) -> None:
        self._files = files
        self._callees: dict[FilePart, set[FilePart]] = defaultdict(set)
        self._keepers: dict[FilePart, Function | None] = {}  # None for a module
        self._by_name: dict[str, set[FilePart]] = defaultdict(set)
        # What each has kept for its callers.
        self._behind: dict[FilePart, set[FilePart]] = defaultdict(set)
        self._skeletons: dict[FilePart, FilePart] = {}
        self._carried: set[FilePart] = set()
        self._files_of_code: list[str] = []  # by the numbers of uses; empty for other kinds

    def follow(
        self, line: _Line, parts: list[FilePart | None]
    ) -> tuple[set[FilePart], set[FilePart]]:
        """What the line's user depends on, and what all later users do."""
        for new in filter(None, parts[len(parts) - len(line.new) :]):
            self._meet(new)
        for caller, callee in ((parts[one], parts[other]) for one, other in line.calls):
            if caller and callee:
                self._callees[caller].add(callee)
        self._files_of_code += [path if kind == "code" else "" for kind, path, _ in line.new]
        inside = ("", line.carries_outside)
        outside = [one for one in line.uses if self._files_of_code[one] not in inside]
        own, of_children, natively, carries = (
            set(filter(None, map(parts.__getitem__, numbers)))
            for numbers in (line.uses, line.of_children, line.natively, outside)
        )
        if line.user[0] != "session":
            own |= self._carried
        self._carried = self._carried | carries if line.carries_outside else set()
        used, kept = own | of_children | natively, own & self._callees[_KEPT]
        for keeper in own & self._keepers.keys():
            reached = self._reached(keeper, own) | natively
            reached |= of_children if _PROCESS in reached else set()
            function = self._keepers[keeper]
            if function and function.keeps == "for its callers":
                self._behind[keeper] |= reached
                used |= self._behind[keeper]
            else:
                kept |= reached
        used.update([self._skeletons[part] for part in used & self._skeletons.keys()])
        return used - {_PROCESS}, kept - {_PROCESS, UNSEEN}

    def _meet(self, part: FilePart) -> None:
        if part.name == ON_IMPORT:
            self._keepers[part] = None
        elif not part.name.startswith("<") and (outline := self._files.outline(part.path)):
            if (function := outline.functions[part.name]).keeps:
                self._keepers[part] = function
            if is_test_file(part.path):
                self._skeletons[part] = FilePart(part.path, SKELETON)
            scope, _, name = part.name.rpartition(".")
            self._by_name[scope if name in ("__init__", "__new__") else name].add(part)

    def _reached(self, start: FilePart, within: set[FilePart]) -> set[FilePart]:
        """A call is seen only if it is a function's first in the test, so names count too."""
        function = self._keepers[start]
        names = self._by_name.keys() & (function.mentions if function else ())
        new = {start}.union(*map(self._by_name.__getitem__, names)) & within
        reached = set(new)
        while new:
            new = within.intersection(chain(*map(self._callees.__getitem__, new))) - reached
            reached |= new
        return reached


def _reaches_all(part: FilePart) -> bool:
    """Of one used before any test. Frameworks ask `uname` or `git` on import, to no effect."""
    return part != UNSEEN and not (part.name == SKELETON and is_test_file(part.path))


def _lines(log: Path) -> Iterator[_Line]:
    decode = msgspec.json.Decoder(_Line).decode
    with log.open("rb") as lines:
        for line in lines:
            try:
                yield decode(line)
            except msgspec.DecodeError:  # The tests from here on are not learnt, and so run again.
                return
