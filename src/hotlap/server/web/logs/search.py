"""Finds text in a whole log, whatever its case and its colours."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from hotlap.common.ansi import plain, without_colours
from hotlap.server.web.logs.index import LogIndex

_CONTEXT = 80  # characters before a hit, and twice that after
_LOWER_CASE = bytes(range(256)).lower()
_LEFT_OUT = b"\x1b[0123456789;:mMkK" + bytes(range(128, 256))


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
