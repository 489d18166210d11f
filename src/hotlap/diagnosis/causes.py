"""Picks the line of a log that says why it failed."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from msgspec import Struct

from hotlap.config import CausePattern
from hotlap.diagnosis.logs import MAX_WIDTH, joined_blocks, lines_with, plain, process_of
from hotlap.diagnosis.rules import (
    CUES,
    FAILED_COUNT,
    HARMLESS,
    HINTS,
    KILLED_FIRST,
    KINDS,
    OF_LAUNCHER,
    OF_PEER,
    RECOVERED,
    RULES,
    TEST_NAME,
    UNFINISHED,
    Rank,
)

Log = Callable[[], Iterable[bytes]]  # gives blocks of whole lines, from the start each time
_Block = tuple[int, bytes]  # with the number of its first line

_CUES = [re.compile(cue.encode()) for cue in CUES.split()]
_OF_TESTS = (Rank.TEST, Rank.VERDICT)
_END_BLOCKS = 8
_MAX_CANDIDATES = 20_000
_STEP_STARTS = "##[group]Run "
_STEP_FAILS = "##[error]Process completed with exit code"
_SCRIPT_COLOUR = b"\x1b[36;1m"  # GitHub shows a step's script in it, before running it


class Cause(Struct, frozen=True):
    kind: str  # such as "test" or "out of memory"; a project's patterns may name others
    line: str  # without colours or a timestamp
    number: int | None = None  # in the step's log or the file; None if it is not from a log
    detail: str = ""  # a second line that adds to it, such as the failed test's exception
    hint: str = ""
    failed_tests: int = 0  # how many, if the line is the first of them


class _Match(NamedTuple):
    rank: Rank
    number: int
    kind: str
    line: str
    process: str = ""  # of several that share the log


def find_cause(log: Log, patterns: Sequence[CausePattern] = ()) -> Cause | None:
    """The end of a log is tried first, and the rest only if that names no cause."""
    if patterns and (own := _project_cause(_numbered(log), patterns)):
        return own
    end = deque(_numbered(log), _END_BLOCKS)
    matches, end_starts = _matches(end), end[0][0]
    if end_starts > 1 and not any(match.rank >= Rank.EXCEPTION for match in matches):
        matches = _matches(_numbered(log))

    def line_at(number: int) -> str:
        return _line_at(end if number >= end_starts else _numbered(log), number)

    return _chosen(_without_echoes(matches), line_at) if matches else None


def kind_of(line: str) -> str:
    return next((kind for kind, words in KINDS.items() if words.search(line)), "")


def _numbered(log: Log) -> Iterator[_Block]:
    number = 1
    for block in joined_blocks(log()):
        yield number, block
        number += block.count(b"\n")


def _project_cause(blocks: Iterable[_Block], patterns: Sequence[CausePattern]) -> Cause | None:
    """The first line that fits the earliest pattern that any line fits."""
    cause, wanted = None, list(patterns)
    for first, block in blocks:
        text = plain(block)
        for index, own in enumerate(wanted):
            if found := re.search(own.pattern, text, re.MULTILINE):
                before = text.count("\n", 0, found.start())
                line = text.split("\n")[before].strip()[:MAX_WIDTH]
                cause, wanted = Cause(own.kind, line, first + before, hint=own.hint), wanted[:index]
                break
        if not wanted:
            break
    return cause


def _candidates(blocks: Iterable[_Block]) -> Iterator[tuple[int, str, str]]:
    found = (
        (first + before, _as_seen(line))
        for first, block in blocks
        for before, line in lines_with(_CUES, block)
    )
    for number, line in deque(found, _MAX_CANDIDATES):
        if _SCRIPT_COLOUR not in line:
            yield number, plain(line).strip(), process_of(line)


def _as_seen(line: bytes) -> bytes:
    """A progress bar leaves only what follows its last carriage return."""
    return line.rstrip().rpartition(b"\r")[2][:MAX_WIDTH]


def _line_at(blocks: Iterable[_Block], number: int) -> str:
    for first, block in blocks:
        if first <= number < first + block.count(b"\n"):
            return plain(_as_seen(block.split(b"\n")[number - first])).strip()
    return ""


def _matches(blocks: Iterable[_Block]) -> list[_Match]:
    """Those of the first step that failed, since it last recovered."""
    matches: list[_Match] = []
    recovered = 0
    for number, line, process in _candidates(blocks):
        if line.startswith(_STEP_STARTS):
            if any(match.line.startswith("##[error]") for match in matches):
                break
            matches.clear()
        elif RECOVERED.match(line):
            recovered = number
        elif match := _match(number, line):
            matches.append(match._replace(process=process))
            if line.startswith(_STEP_FAILS):
                break
    since = [match for match in matches if match.number > recovered]
    return since if any(match.rank >= Rank.MESSAGE for match in since) else matches


def _match(number: int, line: str) -> _Match | None:
    rules = () if HARMLESS.search(line) else RULES
    rule = next((rule for rule in rules if rule.pattern.search(line)), None)
    return rule and _Match(rule.rank, number, rule.kind or kind_of(line), line)


def _without_echoes(matches: list[_Match]) -> list[_Match]:
    """When one of several processes fails, its peers and its launcher report errors too."""
    own = [one for one in matches if not _is_echo(one)]
    if not any(one.rank >= Rank.EXCEPTION for one in own):
        killed = (one for one in matches if KILLED_FIRST.search(one.line))
        return [*(one._replace(rank=Rank.ROOT, kind="crash") for one in killed), *matches]
    errors = [one for one in own if one.process and one.rank in (Rank.EXCEPTION, Rank.ROOT)]
    last = {one.process: one for one in matches if one.rank in (Rank.EXCEPTION, Rank.ROOT)}
    # A process that went on to lose a peer had survived its own errors.
    fatal = [one for one in errors if not OF_PEER.search(last[one.process].line)] or errors
    others = {one.number for one in errors if one.process != fatal[0].process}
    return [one for one in own if one.number not in others]


def _is_echo(match: _Match) -> bool:
    """A failed test has failed, whatever its message."""
    is_error = match.rank <= Rank.EXCEPTION or match.rank == Rank.ROOT
    return is_error and bool(OF_PEER.search(match.line) or OF_LAUNCHER.search(match.line))


def _chosen(matches: list[_Match], line_at: Callable[[int], str]) -> Cause:
    """One root cause brings on others, so the first counts. Of the rest, the last was fatal."""
    rank = max(match.rank for match in matches)
    among = _last_paragraph(matches, rank) if rank == Rank.MESSAGE else matches
    equals = [match for match in among if match.rank == rank]
    best, count = equals[0 if rank in (Rank.ROOT, Rank.MESSAGE) else -1], 0
    if rank in _OF_TESTS:
        best, count = _first_test(equals, matches)
    detail = _detail(best, matches, line_at, is_first_of_several=count > 1)
    kind = best.kind or kind_of(detail) or ("test" if rank in _OF_TESTS else "other")
    line = best.line.removeprefix("##[error]")
    return Cause(kind, line, best.number, detail, HINTS.get(kind, ""), failed_tests=count)


def _first_test(failures: list[_Match], matches: list[_Match]) -> tuple[_Match, int]:
    """Its last line, which says the most, and how many tests failed."""
    names = [found[0] if (found := TEST_NAME.search(one.line)) else one.line for one in failures]
    # A harness may name a test again, from a folder further up.
    is_first = [f"/{name}".endswith(f"/{names[0]}") for name in names]
    *_, first = compress(failures, is_first)
    count = 1 + len({name for name, same in zip(names, is_first, strict=True) if not same})
    tallies = (FAILED_COUNT.match(one.line) for one in matches if one.number > first.number)
    stated = (sum(map(int, found.groups("0"))) for found in tallies if found)
    return first, 0 if first.line.startswith("hotlap: ") else max([count, *stated])


def _last_paragraph(matches: list[_Match], rank: Rank) -> list[_Match]:
    """Some tools mark each line of a long message as an error. Its first line says the most."""
    start = max(index for index, match in enumerate(matches) if match.rank == rank)
    while start and matches[start - 1].number == matches[start].number - 1:
        start -= 1
    return matches[start:]


def _detail(
    best: _Match, matches: list[_Match], line_at: Callable[[int], str], is_first_of_several: bool
) -> str:
    if UNFINISHED.search(best.line):
        return line_at(best.number + 1)
    if best.rank == Rank.ECHO or best.rank >= Rank.CANCELLED:
        return line_at(best.number - 1)  # the last thing that it printed
    wanted = {Rank.TEST: Rank.EXCEPTION, Rank.ROOT: Rank.TEST}.get(best.rank)
    others = [match.line for match in matches if match.rank == wanted]
    # pytest adds the exception to a test's line, but cuts it to the terminal's width.
    said = best.line.partition(" - ")[2].removesuffix("...") if best.rank == Rank.TEST else ""
    fitting = [line.removeprefix("E ").strip() for line in others if said in line]
    detail = fitting[0 if is_first_of_several else -1] if fitting else ""
    return detail if detail != said else ""
