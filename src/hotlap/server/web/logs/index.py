"""Indexes a job's log, so that any part is read without the rest, and finds text in it."""

import re
import threading
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from msgspec import Struct

from hotlap.common.ansi import plain, without_colours
from hotlap.store.files.logs import JobLog

_CHUNK_SIZE = 128 << 10
_GROUP_MARKER = re.compile(rb"##\[(?:group\]|(endgroup\]\n))")
_CONTEXT = 80  # characters before a hit, and twice that after
_LOWER_CASE = bytes(range(256)).lower()
_LEFT_OUT = b"\x1b[0123456789;:mMkK" + bytes(range(128, 256))


@dataclass(slots=True)
class Chunk:
    """Neighbouring blocks of one step. A slow program writes a block for each line."""

    first_line: int
    start: int
    stop: int
    size: int = 0  # when decompressed


@dataclass(slots=True)
class LineGroup:
    """From its title's line to before `stop`. As on GitHub, groups do not nest."""

    start: int
    stop: int | None = None


@dataclass
class StepIndex:
    """Lines are numbered from 1 in each step."""

    log: JobLog
    count: int = 0
    chunks: list[Chunk] = field(default_factory=list)
    groups: list[LineGroup] = field(default_factory=list)

    def read(self, chunk: Chunk) -> bytes:
        return b"".join(data for _, data, _ in self.log.read_from(chunk.start, chunk.stop))

    def chunk_of(self, line: int) -> Chunk:
        return self.chunks[bisect_right(self.chunks, line, key=lambda one: one.first_line) - 1]

    def group_of(self, line: int) -> LineGroup | None:
        index = bisect_right(self.groups, line, key=lambda one: one.start)
        group = self.groups[index - 1] if index else None
        return group if group and (group.stop is None or line < group.stop) else None

    def add(self, start: int, stop: int, data: bytes) -> None:
        last = self.chunks[-1] if self.chunks else None
        if last is None or last.stop != start or last.size >= _CHUNK_SIZE:
            self.chunks.append(last := Chunk(self.count + 1, start, stop))
        last.stop, last.size = stop, last.size + len(data)
        line, position = self.count + 1, 0
        for marker in _GROUP_MARKER.finditer(data):
            if marker.start() == 0 or data[marker.start() - 1] == ord("\n"):
                line += data.count(b"\n", position, marker.start())
                position = marker.start()
                self._mark(line, is_end=bool(marker[1]))
        self.count = line - 1 + data.count(b"\n", position)

    def _mark(self, line: int, is_end: bool) -> None:
        if self.groups and self.groups[-1].stop is None:
            self.groups[-1].stop = line + is_end
        if not is_end:
            self.groups.append(LineGroup(line))


class LogIndex:
    """Logs only grow, so a live one costs only its new blocks."""

    def __init__(self, log: JobLog) -> None:
        self.steps: dict[int, StepIndex] = {}
        self._log = log
        self._position = 0
        self._lock = threading.Lock()

    def step(self, number: int) -> StepIndex:
        return self.steps.get(number) or StepIndex(self._log)

    def catch_up(self, size: int) -> None:
        with self._lock:
            for step, data, stop in self._log.read_from(self._position, size):
                if step not in self.steps:
                    self.steps[step] = StepIndex(self._log)
                self.steps[step].add(self._position, stop, data)
                self._position = stop


def index_of(log: JobLog, started: float | None) -> LogIndex:
    """A job that starts again on another worker has a new log under the same key."""
    if (status := log.stat()) is None:
        return LogIndex(log)
    index = _cached(log, status.version, started)
    index.catch_up(status.size)
    return index


@lru_cache(maxsize=64)
def _cached(log: JobLog, *_version: object) -> LogIndex:
    return LogIndex(log)


class Hit(Struct, frozen=True):
    step: int
    line: int
    before: str
    match: str
    after: str


def search(index: LogIndex, text: str, limit: int, skip: int = 0) -> list[Hit]:
    """One hit for each line that holds the text."""
    return list(islice(_hits(index, text), skip, skip + limit))


def _hits(index: LogIndex, text: str) -> Iterator[Hit]:
    pattern, outline = re.compile(re.escape(text), re.IGNORECASE), _outline(text.encode())
    for number in sorted(index.steps):
        step = index.steps[number]
        for chunk in step.chunks:
            data = step.read(chunk)
            if outline not in _outline(data):
                continue
            lines = without_colours(data.decode(errors="replace"))
            if text.lower() not in lines.lower():
                continue
            for line, words in enumerate(lines.split("\n"), chunk.first_line):
                if words != "##[endgroup]" and (found := pattern.search(words)):
                    start, end = found.span()
                    before = plain(words[max(0, start - _CONTEXT) : start])
                    yield Hit(number, line, before, found[0], plain(words[end:][: 2 * _CONTEXT]))


def _outline(data: bytes) -> bytes:
    """Without case or any byte that a colour may use: a quick test that misses no hit."""
    return data.translate(_LOWER_CASE, _LEFT_OUT)
