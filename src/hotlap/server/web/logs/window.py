"""The rows of a step's log around one line. A folded group is one row; the rest are gaps."""

import re
from dataclasses import dataclass
from typing import ClassVar

from markupsafe import Markup

from hotlap.server.web.logs.ansi import coloured
from hotlap.server.web.logs.index import StepIndex

REACH = 400  # rows to each side
_SMALL_GROUP = 12  # lines; one of this size comes with its title, and opens without a request
_MAX_LINE = 4000
_MARKER = re.compile(r"##\[(group|error|warning|notice|debug|command)\]")


@dataclass(frozen=True)
class Line:
    kind: ClassVar = "line"
    number: int
    html: Markup
    marker: str = ""
    cut: int = 0  # bytes that were left out


@dataclass(frozen=True)
class Gap:
    kind: ClassVar = "gap"
    start: int
    stop: int


@dataclass(frozen=True)
class Fold:
    """It has no title if it began before the window, and its rows only add to it."""

    kind: ClassVar = "fold"
    start: int
    title: Line | None
    rows: "list[Row]"
    is_open: bool
    size: int


Row = Line | Gap | Fold


class Window:
    def __init__(self, index: StepIndex) -> None:
        self._index = index
        self.end = index.count + 1  # Read once, since another thread may add to the index.
        self._first_line = 0
        self._lines: list[bytes] = []

    def rows(self, start: int = 1, stop: int | None = None, focus: int | None = None) -> list[Row]:
        """Of the lines from `start` to before `stop`, those near `focus`, or else the last."""
        stop = min(stop or self.end, self.end)
        if start >= stop:
            return []
        focus = max(start, min(focus or stop, stop - 1))
        first = last = self._extent(focus, start, stop).start
        for _ in range(REACH):
            first = self._extent(first - 1, start, stop).start if first > start else first
            last = self._extent(last, start, stop).stop if last < stop else last
        rows: list[Row] = []
        line = first
        while line < last:
            extent = self._extent(line, start, stop)
            rows += self._row(extent, focus)
            line = extent.stop
        return _between_gaps(rows, range(first, last), range(start, stop))

    def _extent(self, line: int, start: int, stop: int) -> range:
        if group := self._index.group_of(line):
            return range(max(group.start, start), min(group.stop or stop, stop))
        return range(line, line + 1)

    def _row(self, extent: range, focus: int) -> list[Row]:
        group = self._index.group_of(extent.start)
        if group is None:
            return self._read(extent)
        title = self._line(group.start) if group.start in extent else None
        body = extent[1:] if title else extent
        is_open = focus in body and self._line(focus) is not None
        if is_open or title is None or len(body) <= _SMALL_GROUP:
            shown = range(max(body.start, focus - REACH), min(body.stop, focus + REACH))
            shown = shown if focus in body else body[-REACH:]
            rows = _between_gaps(self._read(shown), shown, body)
        else:
            rows = [Gap(body.start, body.stop)]
        return [Fold(group.start, title, rows, is_open, len(body))]

    def _read(self, numbers: range) -> list[Row]:
        return [line for number in numbers if (line := self._line(number))]

    def _line(self, number: int) -> Line | None:
        if not 0 <= number - self._first_line < len(self._lines):
            chunk = self._index.chunk_of(number)
            self._first_line = chunk.first_line
            self._lines = self._index.read(chunk).split(b"\n")[:-1]
        data = self._lines[number - self._first_line]
        if data == b"##[endgroup]":
            return None
        text = data[:_MAX_LINE].decode(errors="replace")
        marker = _MARKER.match(text)
        html = coloured(text[marker.end() :] if marker else text)
        return Line(number, html, marker[1] if marker else "", max(0, len(data) - _MAX_LINE))


def _between_gaps(rows: list[Row], shown: range, whole: range) -> list[Row]:
    before = [Gap(whole.start, shown.start)] if whole.start < shown.start else []
    after = [Gap(shown.stop, whole.stop)] if shown.stop < whole.stop else []
    return [*before, *rows, *after]
