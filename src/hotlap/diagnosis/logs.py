"""Reads logs of any size in blocks, without a step of Python for each line."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import webencodings

from hotlap.common.ansi import without_escapes
from hotlap.common.errors import HotlapError

_CHUNK_BYTES = 1 << 18
_MAX_LINE_BYTES = 1 << 16
MAX_WIDTH = 1000
_BLOCK_BYTES = 1 << 18
# What torch, torchrun, Open MPI, Ray and vLLM put before each line of one of several processes.
_PROCESS = (
    r"\[(?:rank|default)\d+\]: ?|\[\d+,\d+\]<std(?:err|out)>: ?"
    r"|\(\w+(?: rank=\d+)? pid=\d+[^()\n]*\) "
)
# Those, GitHub's timestamp, and BuildKit's step and clock.
_PREFIXES = re.compile(
    rf"^(?:\ufeff?\d{{4}}-\d\d-\d\dT[\d:.]+Z ?|#\d+ \d+\.\d+ |(?P<process>{_PROCESS}))+",
    re.MULTILINE,
)


def read_log(path: Path) -> Iterator[bytes]:
    """Blocks of whole lines in UTF-8. Of an endless line, only the end is kept."""
    rest = b""
    try:
        for chunk in _chunks(path):
            lines, end, rest = (rest + chunk).rpartition(b"\n")
            rest = rest[-_MAX_LINE_BYTES:]
            yield lines + end
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise HotlapError(f"cannot read {path}: {cause}; name a log, plain or gzipped") from None
    yield rest and rest + b"\n"


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as raw:
        if raw.peek().startswith(b"PK\x03\x04"):
            raise HotlapError(f"{path} is a zip archive; unpack it, and name one job's log")
        file = gzip.GzipFile(fileobj=raw) if raw.peek().startswith(b"\x1f\x8b") else raw
        chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
        texts, _ = webencodings.iter_decode(chunks, webencodings.UTF8, "replace")
        line_end = ""
        for text in texts:
            # Among newlines, a carriage return only redraws a progress bar.
            line_end = line_end or ("\n" if "\n" in text else "\r")
            yield text.replace(line_end, "\n").encode()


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


def process_of(line: bytes) -> str:
    """Empty unless the line says which of several processes printed it."""
    found = _PREFIXES.match(without_escapes(line.decode(errors="replace")))
    return (found and found["process"]) or ""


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
