"""The repository's list of muted tests: they still run and are shown, but cannot fail a job."""

import re
from collections.abc import Iterable
from pathlib import Path

from hotlap.common.errors import Position, Problems
from hotlap.common.text import read_text

FILE = ".hotlap-quarantine"

# An id may hold " #" among its parameters, so a comment starts only after their last bracket.
_LINE = re.compile(r"(?P<entry>[^\[#]*\[.*?\]|.*?)(?:\s+#.*)?")


class Quarantine:
    """An entry is a test's id, or that of a folder, file, class or function. `*` is any text."""

    def __init__(self, entries: Iterable[str] = (), name: str = FILE) -> None:
        self.name = name
        either = "|".join(".*".join(map(re.escape, one.rstrip("/").split("*"))) for one in entries)
        self._pattern = re.compile(rf"(?:{either})(?:\Z|::|\[|/)", re.DOTALL) if either else None

    def __contains__(self, test: object) -> bool:
        return bool(self._pattern and self._pattern.match(str(test)))


def read_quarantine(path: Path | None = None) -> Quarantine:
    """By default the nearest list, from the working directory up to the repository's root."""
    if not (path := path or _nearest()):
        return Quarantine()
    entries, problems = [], Problems()
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        match = _LINE.fullmatch(line)
        if not line or line.startswith("#") or not match:
            continue
        if not match["entry"].strip("*/:"):
            problems.error(Position(str(path), number), "this would mute every test; name some")
        entries.append(match["entry"])
    problems.raise_errors()
    return Quarantine(entries, path.name)


def _nearest() -> Path | None:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / FILE).exists():
            return folder / FILE
        if (folder / ".git").exists():
            break
    return None
