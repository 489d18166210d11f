"""A terminal's line as HTML: colours become classes, and everything else stays text."""

import colorsys
import re
from collections.abc import Iterator
from html import escape

from markupsafe import Markup

from hotlap.common.ansi import CONTROLS

_ADDRESS = re.compile(r"""(https?://[^\s<>"'`]*[^\s<>"'`.,;:!?)\]}])""")
_COLOURS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_BY_HUE = ("red", "yellow", "green", "cyan", "blue", "magenta")
_EFFECTS = {1: "bold", 2: "faint", 3: "italic", 4: "underline", 9: "struck"}
_ENDS = {22: ("bold", "faint"), 23: ("italic",), 24: ("underline",), 29: ("struck",)}
_ENDS |= {39: ("fg",), 49: ("bg",)}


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
