"""Matches branch, tag and path filters, in time linear in the length of the name."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(r"\*\*+/?|\[[^\]]+\]|\\.|.", re.DOTALL)


class _Atom(NamedTuple):
    """One character of a pattern, and how it may repeat."""

    accepts: re.Pattern[str]
    repeats: bool = False
    skip: int = 0  # how many atoms may be passed over from here without reading a character


_ANYTHING = re.compile(".", re.DOTALL)
_NOTHING = re.compile("(?!)")


class FilterPattern:
    """A filter pattern as an automaton. A regular expression would backtrack on many stars."""

    def __init__(self, text: str) -> None:
        """Raises ValueError for a pattern that GitHub refuses."""
        self._atoms = _atoms(text)
        self._start = self._closure([0])
        self._moves: dict[tuple[frozenset[int], str], frozenset[int]] = {}

    def matches(self, name: str) -> bool:
        states = self._start
        for character in name:
            if (states, character) not in self._moves:
                self._moves[states, character] = self._move(states, character)
            if not (states := self._moves[states, character]):
                return False
        return len(self._atoms) in states

    def _move(self, states: frozenset[int], character: str) -> frozenset[int]:
        reached = []
        for state in states:
            if state < len(self._atoms) and self._atoms[state].accepts.match(character):
                reached += [state, state + 1] if self._atoms[state].repeats else [state + 1]
        return self._closure(reached)

    def _closure(self, states: list[int]) -> frozenset[int]:
        found = set(states)
        while states:
            state = states.pop()
            skip = self._atoms[state].skip if state < len(self._atoms) else 0
            further = {state + 1, state + skip} - found if skip else set()
            found |= further
            states += further
        return frozenset(found)


def _atoms(text: str) -> list[_Atom]:
    atoms: list[_Atom] = []
    previous = "*"
    for token in (match[0] for match in _TOKEN.finditer(text)):
        if token in ("?", "+") and previous[0] not in "*?+":
            last = atoms.pop()
            atoms.append(last._replace(skip=1) if token == "?" else last._replace(repeats=True))
        elif token.startswith("*"):
            atoms += _stars(token)
        else:
            atoms.append(_character(token))
        previous = token
    return atoms


def _stars(token: str) -> list[_Atom]:
    if token == "*":
        return [_Atom(re.compile("[^/]"), repeats=True, skip=1)]
    anything = _Atom(_ANYTHING, repeats=True, skip=1)
    if token.endswith("/"):  # "**/" also stands for no folder at all
        return [_Atom(_NOTHING, skip=3), anything, _Atom(re.compile("/"))]
    return [anything]


@lru_cache(maxsize=1024)
def _character(token: str) -> _Atom:
    if token == "[":
        raise ValueError('close the "[", or escape it as "\\["')
    if not token.startswith("["):
        return _Atom(re.compile(re.escape(token[-1])))
    try:
        spans = re.findall(r"(?s).-.|.", token[1:-1])
        ranges = "".join("-".join(map(re.escape, span[::2])) for span in spans)
        return _Atom(re.compile(f"[{ranges}]"))
    except re.error:
        raise ValueError(f"{token} is not a range; write it as [a-z] or [0-9]") from None


@lru_cache(maxsize=1024)
def compile_pattern(text: str) -> FilterPattern:
    return FilterPattern(text.removeprefix("!"))


def selects(patterns: Iterable[str], name: str) -> bool:
    """The last pattern that matches decides; one that starts with "!" decides against."""
    for pattern in reversed(tuple(patterns)):
        if compile_pattern(pattern).matches(name):
            return not pattern.startswith("!")
    return False
