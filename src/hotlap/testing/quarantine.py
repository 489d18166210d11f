"""The repository's list of muted tests: they still run and are shown, but cannot fail a job."""

import copy
import re
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, date, datetime
from pathlib import Path
from typing import NamedTuple, Self

from hotlap.common.errors import Position, Problems
from hotlap.common.text import read_text

FILE = ".hotlap-quarantine"

# An id may hold " #" among its parameters, so a comment starts only after their last bracket.
_LINE = re.compile(r"(?P<entry>[^\[#]*\[.*?\]|.*?)(?:\s+#\s*(?P<comment>.*))?")
# Whatever looks like a date is taken for one, since an expiry that is overlooked mutes for ever.
_EXPIRY = re.compile(
    r"\b(?:until|till|expir(?:es?|y))(?: on| after)?[ :=]+"
    r"(\d+[-/]\d+(?:[-/]\d+)?|\d+\.\d+\.\d{4}|\d{4}\.\d+\.\d+)",
    re.IGNORECASE,
)
# A dot ends a suite's name in GoogleTest's ids, but not a file's in pytest's.
_END_OF_NAME = r"(?:\Z|::|\[|/|\.(?!py\b|.*::))"


class QuarantineEntry(NamedTuple):
    tests: str  # a test's id, or that of a folder, file, class or function; `*` is any text
    reason: str = ""
    last_day: date | None = None

    @property
    def has_expired(self) -> bool:
        return bool(self.last_day and self.last_day < datetime.now(UTC).date())


class Quarantine:
    def __init__(self, entries: Iterable[str | QuarantineEntry] = (), name: str = FILE) -> None:
        self.name = name
        listed = [QuarantineEntry(one) if isinstance(one, str) else one for one in entries]
        self._expired = [one for one in listed if one.has_expired]
        self._entries = {one: _pattern([one]) for one in listed if not one.has_expired}
        self._any = _pattern(self._entries)
        self._exact: dict[str, str] = {}  # the reason, by id

    def __contains__(self, test: object) -> bool:
        return test in self._exact or bool(self._entries and self._any.match(str(test)))

    def with_tests(self, tests: Iterable[str], reason: str) -> Self:
        """Also mutes exactly these, and not their other parameters."""
        wider = copy.copy(self)
        wider._exact = dict.fromkeys(tests, reason)
        return wider

    def reason(self, test: str) -> str:
        fitting = (one for one, pattern in self._entries.items() if pattern.match(test))
        return next((one.reason for one in fitting if one.reason), self._exact.get(test, ""))

    def unmatched(self, tests: Collection[str]) -> list[str]:
        muted = [test for test in tests if test in self]
        entries = self._entries.items()
        return [one.tests for one, pattern in entries if not any(map(pattern.match, muted))]

    def warnings(self, unmatched: Iterable[str]) -> Iterator[str]:
        for one in self._expired:
            yield f"{self.name}: {one.tests} expired after {one.last_day}; remove or renew it"
        for entry in unmatched:
            yield f"{self.name}: {entry} matches no test; correct or remove it"


def _pattern(entries: Iterable[QuarantineEntry]) -> re.Pattern[str]:
    each = (".*".join(map(re.escape, one.tests.rstrip("/").split("*"))) for one in entries)
    return re.compile(f"(?:{'|'.join(each)}){_END_OF_NAME}", re.DOTALL)


def read_quarantine(path: Path | None = None) -> Quarantine:
    """By default the nearest list, from the working directory up to the repository's root."""
    if not (path := path or _nearest()):
        return Quarantine()
    entries, problems = [], Problems()
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        match, at = _LINE.fullmatch(line), Position(str(path), number)
        if not line or line.startswith("#") or not match:
            continue
        if not match["entry"].strip("*/:"):
            problems.error(at, "this would mute every test; name some")
        reason = match["comment"] or ""
        entries.append(QuarantineEntry(match["entry"], reason, _last_day(reason, at, problems)))
    problems.raise_errors()
    return Quarantine(entries, path.name)


def _last_day(comment: str, at: Position, problems: Problems) -> date | None:
    found = _EXPIRY.search(comment)
    try:
        return date.fromisoformat(found[1]) if found else None
    except ValueError:
        problems.error(at, "this expiry is no date; write the year, month and day, as 2031-01-31")
        return None


def _nearest() -> Path | None:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / FILE).exists():
            return folder / FILE
        if (folder / ".git").exists():
            break
    return None
