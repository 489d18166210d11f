"""Finds the few lines of a log that are worth a look, without a step of Python for each line."""

import re
from collections.abc import Iterable, Iterator, Sequence

from hotlap.common.ansi import without_escapes

MAX_WIDTH = 1000
_BLOCK_BYTES = 1 << 18
# GitHub's timestamp, BuildKit's step and clock, and the rank that torchrun puts first.
_PREFIXES = re.compile(
    r"^(?:\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?|#\d+ \d+\.\d+ |\[(?:rank|default)\d+\]: ?)+",
    re.MULTILINE,
)


def joined_blocks(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Joins small blocks of whole lines, since each block has a fixed cost."""
    waiting = bytearray()
    for block in blocks:
        waiting += block
        if len(waiting) >= _BLOCK_BYTES:
            yield bytes(waiting)
            waiting.clear()
    yield bytes(waiting)


def plain(data: bytes) -> str:
    """The text as the tool wrote it, with as many lines."""
    text = data.decode(errors="replace").replace("\r\n", "\n")
    return _PREFIXES.sub("", without_escapes(text))


def lines_with(cues: Sequence[re.Pattern[bytes]], block: bytes) -> Iterator[tuple[int, bytes]]:
    """Each line that has a cue when in lower case, and how many lines come before it."""
    lowered, spans = block.lower(), {}
    for cue in cues:
        end = 0
        while found := cue.search(lowered, end):
            end = block.find(b"\n", found.end() - 1) + 1 or len(block)
            spans[block.rfind(b"\n", 0, found.start()) + 1] = end
    count = counted = 0
    for start, end in sorted(spans.items()):
        count, counted = count + block.count(b"\n", counted, start), start
        yield count, block[start:end]
