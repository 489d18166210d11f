"""Finds and removes the control codes that programs write for a terminal."""

import re

# A style, whose codes are the group; or another CSI sequence, a title or link, or a character set.
_ESCAPES = re.compile(
    r"\x1b(?:\[([0-9;:]*)m|\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[()][0-~])?"
)
CONTROLS = re.compile(rf"{_ESCAPES.pattern}|[\x00-\x08\x0b-\x1f\x7f]")
# GCC and grep follow each colour with K, which erases the rest of the line.
_COLOURS = re.compile(r"\x1b\[[0-9;:]*[mK]")
# What GitHub removes before a problem matcher sees a line. It leaves that K behind.
MATCHER_COLOURS = re.compile(r"\x1b\[[0-9;]*m?")


def plain(text: str) -> str:
    """Without any code that would let a name or a log line redraw the terminal."""
    return CONTROLS.sub("", text)


def without_escapes(text: str) -> str:
    """Single control characters, such as a carriage return, stay."""
    return _ESCAPES.sub("", text)


def without_colours(text: str) -> str:
    return _COLOURS.sub("", text)
