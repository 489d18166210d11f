"""The errors that Hotlap reports to its user, and the places in files that they point at."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct


class HotlapError(Exception):
    """Something that the user can fix. Its text gives the cause and the fix."""


class Position(Struct, frozen=True, order=True, array_like=True, gc=False):
    file: str
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class Problem(Struct, frozen=True, order=True):
    at: Position
    message: str
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        label = "warning: " if self.severity == "warning" else ""
        return f"{self.at}: {label}{self.message}"


class InvalidInput(HotlapError):
    """All the mistakes that were found in the user's files."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


class Problems:
    """Gathers mistakes, so that the user sees all of them at once."""

    def __init__(self) -> None:
        self.found: list[Problem] = []

    def error(self, at: Position, message: str) -> None:
        self.found.append(Problem(at, message))

    def warn(self, at: Position, message: str) -> None:
        self.found.append(Problem(at, message, "warning"))

    def raise_errors(self) -> None:
        if any(problem.severity == "error" for problem in self.found):
            raise InvalidInput(self.found)

    def __enter__(self) -> None:
        """A `with` block keeps an InvalidInput that is raised inside it, and lets work go on."""

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, InvalidInput):
            self.found += error.problems
        return isinstance(error, InvalidInput)


def invalid(at: Position, message: str) -> InvalidInput:
    return InvalidInput([Problem(at, message)])


def invisible_hint(text: str, line: int) -> str | None:
    """The fix for a syntax error on a line where a character only looks like a space."""
    found = re.search(
        "[\u00a0\u2000-\u200b\u202f\u3000\ufeff]", "".join(text.split("\n")[line - 1 : line])
    )
    return found and f"replace the invisible U+{ord(found[0]):04X} in column {found.start() + 1}"


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or else all of them."""
    import difflib

    names = list(choices)
    if nearest := difflib.get_close_matches(word[:100], names[:300], n=1):
        return f'; did you mean "{nearest[0]}"?'
    more = ", ..." if len(names) > 25 else ""
    return f"; expected one of: {', '.join(names[:25])}{more}" if names else ""
