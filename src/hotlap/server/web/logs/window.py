"""Shows part of a step's log: its lines as coloured HTML, a folded group as one row, and gaps."""

import colorsys
import re
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import ClassVar

from markupsafe import Markup

from hotlap.common.ansi import CONTROLS
from hotlap.server.web.logs.index import StepIndex

REACH = 400  # rows to each side
_SMALL_GROUP = 12  # lines; one of this size comes with its title, and opens without a request
_MAX_LINE = 4000
_MARKER = re.compile(r"##\[(group|error|warning|notice|debug|command)\]")
_ADDRESS = re.compile(r"""(https?://[^\s<>"'`]*[^\s<>"'`.,;:!?)\]}])""")
_COLOURS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_BY_HUE = ("red", "yellow", "green", "cyan", "blue", "magenta")
_EFFECTS = {1: "bold", 2: "faint", 3: "italic", 4: "underline", 9: "struck"}
_ENDS = {22: ("bold", "faint"), 23: ("italic",), 24: ("underline",), 29: ("struck",)}
_ENDS |= {39: ("fg",), 49: ("bg",)}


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


def coloured(line: str) -> Markup:
    """As on GitHub, a style ends with its line."""
    style: dict[str, str] = {}
    parts, position = [], 0
    for control in CONTROLS.finditer(line):
        parts.append(_span(line[position : control.start()], style))
        position = control.end()
        if control[1] is not None:
            _restyle(style, (int(code[:4] or 0) for code in re.split(";|:+", control[1])))
    return Markup("".join([*parts, _span(line[position:], style)]))


def _span(text: str, style: dict[str, str]) -> str:
    html = "".join(
        f'<a href="{part}" rel="noreferrer nofollow">{part}</a>' if index % 2 else part
        for index, part in enumerate(map(escape, _ADDRESS.split(text)))
    )
    return f'<span class="{" ".join(style.values())}">{html}</span>' if html and style else html


def _restyle(style: dict[str, str], codes: Iterator[int]) -> None:
    for code in codes:
        layer = "fg" if code // 10 in (3, 9) else "bg"
        if code == 0:
            style.clear()
        elif code in _EFFECTS:
            style[_EFFECTS[code]] = _EFFECTS[code]
        elif code in _ENDS:
            for key in _ENDS[code]:
                style.pop(key, None)
        elif code in (38, 48):
            style[layer] = f"{layer}-{_extended(codes)}"
        elif code // 10 in (3, 4, 9, 10) and code % 10 < 8:
            style[layer] = f"{layer}-{_COLOURS[code % 10]}"


def _extended(codes: Iterator[int]) -> str:
    """The nearest of the eight colours, which the themes keep legible in light and dark."""
    if next(codes, 0) == 2:
        red, green, blue = (min(next(codes, 0), 255) / 255 for _ in range(3))
    elif (index := next(codes, 0)) < 16:
        return _COLOURS[index % 8]
    elif index < 232:
        red, green, blue = ((index - 16) // place % 6 / 5 for place in (36, 6, 1))
    else:
        red = green = blue = min((index - 232) / 23, 1)
    hue, saturation, value = colorsys.rgb_to_hsv(red, green, blue)
    if saturation < 0.2:
        return "white" if value > 0.6 else "black"
    return _BY_HUE[round(hue * 6) % 6]
