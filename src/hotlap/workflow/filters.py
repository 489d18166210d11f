"""Decides whether an event passes a workflow's filters, and says why not."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from hotlap.workflow.model import Trigger
from hotlap.workflow.schema import ACTIVITY_TYPES

NOTHING_CHANGED = "no file has changed"
_DEFAULT_PULL_REQUEST_TYPES = ("opened", "synchronize", "reopened")
_TOKEN = re.compile(r"\*\*+/?|\[[^\]]+\]|\\.|.", re.DOTALL)


class Occurrence(Struct, frozen=True):
    """The facts of an event that filters look at."""

    event: str
    changed_files: Callable[[], Sequence[str]]  # asked for only when a path filter needs them
    action: str = ""
    branch: str = ""  # for pull requests and merge groups, the base
    tag: str = ""
    schedule: str = ""
    workflow: str = ""


def activity_types(event: str, trigger: Trigger) -> tuple[str, ...]:
    """The activity types that start the workflow. Empty if the event has none."""
    if event in ("pull_request", "pull_request_target"):
        return trigger.filters.get("types") or _DEFAULT_PULL_REQUEST_TYPES
    return trigger.filters.get("types") or tuple(ACTIVITY_TYPES.get(event, "").split())


def objection(trigger: Trigger, occurrence: Occurrence) -> str | None:
    """Why the trigger does not fire, or None if it does."""
    types = activity_types(occurrence.event, trigger)
    if types and occurrence.action not in types:
        return f'the activity "{occurrence.action}" is not among its types: {", ".join(types)}'
    crons = [schedule.cron for schedule in trigger.schedules]
    if occurrence.schedule and occurrence.schedule not in crons:
        return f'"{occurrence.schedule}" is not among its schedules'
    workflows = trigger.filters.get("workflows")
    if workflows and occurrence.workflow and occurrence.workflow not in workflows:
        return f'it does not follow the workflow "{occurrence.workflow}"'
    return _ref_objection(trigger, occurrence) or _path_objection(trigger, occurrence)


def _ref_objection(trigger: Trigger, occurrence: Occurrence) -> str | None:
    kind, key, other = (
        ("tag", "tags", "branches") if occurrence.tag else ("branch", "branches", "tags")
    )
    name = occurrence.tag or occurrence.branch
    if _has(trigger, other) and not _has(trigger, key):
        return f"it lists only {other}, and this is the {kind} {name}"
    if not _passes(trigger, key, name):
        return f"the {kind} {name} does not pass {_describe(trigger, key)}"
    return None


def _path_objection(trigger: Trigger, occurrence: Occurrence) -> str | None:
    if occurrence.tag or not _has(trigger, "paths"):
        return None
    if not (changed := occurrence.changed_files()):
        return f"{NOTHING_CHANGED}, and a workflow with a path filter needs one"
    if any(_passes(trigger, "paths", path) for path in changed):
        return None
    return f"no changed file passes {_describe(trigger, 'paths')}"


def _has(trigger: Trigger, key: str) -> bool:
    return key in trigger.filters or f"{key}-ignore" in trigger.filters


def _passes(trigger: Trigger, key: str, name: str) -> bool:
    wanted = key not in trigger.filters or selects(trigger.filters[key], name)
    return wanted and not selects(trigger.filters.get(f"{key}-ignore", ()), name)


def _describe(trigger: Trigger, key: str) -> str:
    key = key if key in trigger.filters else f"{key}-ignore"
    patterns = trigger.filters[key]
    return f"{key}: {', '.join(patterns[:6])}{', ...' if len(patterns) > 6 else ''}"


class _Atom(NamedTuple):
    """One character of a pattern, and how it may repeat."""

    accepts: re.Pattern[str]
    repeats: bool = False
    skip: int = 0  # how many atoms may be passed over from here without reading a character


_ANYTHING = re.compile(".", re.DOTALL)
_NOTHING = re.compile("(?!)")


class FilterPattern:
    """An automaton, so linear in the name. A regular expression would backtrack on many stars."""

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
