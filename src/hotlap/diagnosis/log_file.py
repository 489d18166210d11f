"""Reads a log file of any size, as CI services and shells save one."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import webencodings

from hotlap.common.errors import HotlapError

_CHUNK_BYTES = 1 << 18
_MAX_LINE_BYTES = 1 << 16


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
        for text in cast(Iterator[str], texts):
            # Among newlines, a carriage return only redraws a progress bar.
            line_end = line_end or ("\n" if "\n" in text else "\r")
            yield text.replace(line_end, "\n").encode()
