"""A job's log: one file of blocks, each written whole so that a killed run keeps what it had."""

import contextlib
import errno
import io
import os
import struct
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from hotlap.store.files.blobs import BlobStat, blobs_of
from hotlap.store.files.layout import run_prefix

if TYPE_CHECKING:
    import zstandard

_HEADER = struct.Struct("<II?")  # the step's number, the block's length, whether it is compressed
_WORTH_COMPRESSING = 512


class JobLog(NamedTuple):
    """It grows as a file in the state folder, and is read as a blob. A missing one is empty."""

    home: Path
    run: int
    job: int
    lost_attempt: int | None = None  # the number of an attempt whose worker was lost

    def writer(self, keep_bytes: int | None = None) -> "LogWriter":
        """Appends, after cutting the log to `keep_bytes` if that is given."""
        return LogWriter(self.home / self._key, keep_bytes)

    def stat(self) -> BlobStat | None:
        return blobs_of(self.home).stat(self._key)

    def read_from(
        self, offset: int = 0, stop: int | None = None
    ) -> Iterator[tuple[int, bytes, int]]:
        """Blocks in the order they were written: the step, the data, and where the block ends."""
        with self._reader() as reader:
            for block in reader.blocks(offset, stop):
                yield block.step, reader.read(block), block.end

    def read_steps(self) -> Iterator[tuple[int, bytes]]:
        """Every block with its step's number, step by step, though background steps interleave."""
        with self._reader() as reader:
            for block in sorted(reader.blocks()):
                yield block.step, reader.read(block)

    def tail(self, step: int, count: int) -> bytes:
        data = b""
        with self._reader() as reader:
            for block in reversed([one for one in reader.blocks() if one.step == step]):
                data = reader.read(block) + data
                if data.count(b"\n") > count:
                    break
        return b"".join(data.splitlines(keepends=True)[-count:])

    def copy_to(self, other: "JobLog") -> None:
        if self.stat():
            blobs_of(self.home).copy(self._key, other._key)

    def set_aside(self, lost_attempt: int) -> None:
        """Keeps it as the log of that attempt, so that the next one starts afresh."""
        with contextlib.suppress(FileNotFoundError):
            lost = self._replace(lost_attempt=lost_attempt)
            blobs_of(self.home).put(lost._key, self.home / self._key)

    def delete(self) -> None:
        blobs_of(self.home).delete(self._key)

    @property
    def _key(self) -> str:
        attempt = f".attempt-{self.lost_attempt}" if self.lost_attempt else ""
        return f"{run_prefix(self.run)}/job-{self.job}{attempt}.log"

    @contextlib.contextmanager
    def _reader(self) -> Iterator["_Reader"]:
        try:
            file = blobs_of(self.home).open(self._key)
        except FileNotFoundError:
            file = io.BytesIO()
        with file:
            yield _Reader(file)


class LogWriter:
    def __init__(self, path: Path, keep_bytes: int | None) -> None:
        self._file = path.open("ab", buffering=0)
        if keep_bytes is not None:
            self._file.truncate(keep_bytes)

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def write(self, step: int, data: bytes) -> None:
        compressed = len(data) >= _WORTH_COMPRESSING
        block = _compressor().compress(data) if compressed else data
        record = _HEADER.pack(step, len(block), compressed) + block
        if (written := self._file.write(record)) < len(record):
            self._file.truncate(self._file.tell() - written)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def close(self) -> None:
        self._file.close()


class _Block(NamedTuple):
    step: int
    start: int
    end: int
    is_compressed: bool


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def blocks(self, offset: int = 0, stop: int | None = None) -> Iterator[_Block]:
        size = self._file.seek(0, os.SEEK_END)
        stop = size if stop is None else min(stop, size)
        while (start := offset + _HEADER.size) <= stop:
            self._file.seek(offset)
            if len(header := self._file.read(_HEADER.size)) < _HEADER.size:
                return  # The log has been cut short since.
            step, length, is_compressed = _HEADER.unpack(header)
            if (offset := start + length) > stop:
                return  # The writer is half-way through this block, or was killed there.
            yield _Block(step, start, offset, is_compressed)

    def read(self, block: _Block) -> bytes:
        self._file.seek(block.start)
        data = self._file.read(block.end - block.start)
        return self._decompressor.decompress(data) if block.is_compressed else data

    @cached_property
    def _decompressor(self) -> "zstandard.ZstdDecompressor":
        import zstandard

        return zstandard.ZstdDecompressor()


@cache
def _compressor() -> "zstandard.ZstdCompressor":
    import zstandard

    return zstandard.ZstdCompressor(level=1)
