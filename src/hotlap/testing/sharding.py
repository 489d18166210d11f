"""Splits tests into shards of equal time. The order in which they come makes no difference."""

import heapq
import itertools
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from hotlap.common.errors import HotlapError
from hotlap.testing.history.durations import file_of

MAX_SHARDS = 10_000
_SLACK = 1.01
# A split file is imported and set up twice, which is not worth it for less than this.
_SECONDS_WORTH_A_SPLIT = 30
_SLACK_BEFORE_A_MOVE = 1.016  # Moving a test splits one more file.
_SECONDS_WORTH_A_MOVE = 10
_MOST_MOVES = 100
_VARIABLES = ("SHARD_NUMBER", "NUM_TEST_SHARDS")


class ShardChoice(NamedTuple):
    number: int  # from 1
    of: int


class _Piece(NamedTuple):
    """Neighbouring tests of one file. The heap gives the longest first."""

    negated_time: float
    tests: list[str]
    is_whole_file: bool


def parse_shard(text: str, env: Mapping[str, str]) -> ShardChoice:
    shown = f"--shard {text}"
    if text == "env":
        if unset := [name for name in _VARIABLES if not env.get(name)]:
            raise HotlapError(f"--shard env needs {' and '.join(unset)}; set both, or give K/N")
        text = "/".join(env[name].strip() for name in _VARIABLES)
        shown = " and ".join(f"{name}={env[name]}" for name in _VARIABLES)
    if not (match := re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)):
        raise HotlapError(f"{shown}: this is not a shard; give two numbers as in 2/4, or env")
    choice = ShardChoice(*map(int, match.groups()))
    if not 1 <= choice.of <= MAX_SHARDS:
        raise HotlapError(f"{shown}: the number of shards must be from 1 to {MAX_SHARDS}")
    if not 1 <= choice.number <= choice.of:
        fix = f"shards count from 1/{choice.of} to {choice.of}/{choice.of}"
        raise HotlapError(f"{shown}: there is no such shard; {fix}")
    return choice


def split(times: Mapping[str, float], count: int) -> list[list[str]]:
    """The longest file goes to the shortest shard. One that is too large for that is halved."""
    share = math.fsum(times.values()) / count

    def piece(tests: list[str], *, is_whole_file: bool = False) -> _Piece:
        return _Piece(-math.fsum(map(times.__getitem__, tests)), tests, is_whole_file)

    files = itertools.groupby(sorted(times), file_of)
    pieces = sorted(piece(list(tests), is_whole_file=True) for _, tests in files)
    shards: list[list[str]] = [[] for _ in range(count)]
    loads = [(0.0, number) for number in range(count)]
    while pieces:
        longest = heapq.heappop(pieces)
        load, number = loads[0]
        if _is_too_large(longest, load, share):
            middle = len(longest.tests) // 2
            heapq.heappush(pieces, piece(longest.tests[:middle]))
            heapq.heappush(pieces, piece(longest.tests[middle:]))
        else:
            shards[number] += longest.tests
            heapq.heapreplace(loads, (load - longest.negated_time, number))
    _even_out(shards, times, share)
    return [sorted(shard) for shard in shards]


def _even_out(shards: list[list[str]], times: Mapping[str, float], share: float) -> None:
    """Long tests that were placed last can overfill a shard. Its others then make room."""
    loads = [math.fsum(map(times.__getitem__, shard)) for shard in shards]
    for _ in range(_MOST_MOVES):
        slowest, quickest = loads.index(max(loads)), loads.index(min(loads))
        if loads[slowest] <= max(share * _SLACK_BEFORE_A_MOVE, share + _SECONDS_WORTH_A_MOVE):
            return
        gap = loads[slowest] - loads[quickest]
        test = min(shards[slowest], key=lambda one: (abs(times[one] - gap / 2), one))
        if times[test] >= gap:
            return
        shards[slowest].remove(test)
        shards[quickest].append(test)
        loads[slowest] -= times[test]
        loads[quickest] += times[test]


def _is_too_large(piece: _Piece, load: float, share: float) -> bool:
    time = -piece.negated_time
    if len(piece.tests) == 1 or load + time <= share * _SLACK:
        return False
    is_small_file = piece.is_whole_file and time <= share / 2
    return not is_small_file or load + time - share > _SECONDS_WORTH_A_SPLIT
