"""A job's log: one file of blocks, each written whole so that a killed run keeps what it had."""

import contextlib
import errno
import io
import os
import struct
import zlib
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from hotlap.store.database import Database
from hotlap.store.files.blobs import BlobStat, blobs_of
from hotlap.store.files.layout import run_prefix

if TYPE_CHECKING:
    import zstandard


_HEADER = struct.Struct("<IIB")  # the step's number, the block's length, and its flags
_COMPRESSED, _CHECKED = 1, 2  # A checked block ends in the CRC-32 of its header and its data.
_CHECKSUM = struct.Struct("<I")
_WORTH_COMPRESSING = 512
_DAMAGE = b"##[error]Part of this log is lost here, since its file is damaged.\n"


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

    def is_damaged(self, size: int) -> bool:
        """`size` is what it had when its job ended, or 0 if that is not known."""
        ends = [end if data is not _DAMAGE else -1 for _, data, end in self.read_from()]
        return -1 in ends or max(ends, default=0) < size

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


def record_log_size(database: Database, run: int, job: int) -> None:
    """A finished log that is shorter than this has been cut."""
    if stat := JobLog(database.home, run, job).stat():
        update = "UPDATE jobs SET log_bytes = ? WHERE run = ? AND number = ?"
        database.execute(update, stat.size, run, job)


def is_log_cut(database: Database, run: int, job: int) -> bool:
    stat = JobLog(database.home, run, job).stat()
    return (stat.size if stat else 0) < _recorded_size(database, run, job)


def is_log_damaged(database: Database, run: int, job: int) -> bool:
    """Unlike `is_log_cut`, it reads the whole log."""
    return JobLog(database.home, run, job).is_damaged(_recorded_size(database, run, job))


def _recorded_size(database: Database, run: int, job: int) -> int:
    query = "SELECT log_bytes FROM jobs WHERE run = ? AND number = ?"
    return int(database.value(query, run, job) or 0)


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
        flags = _CHECKED | (_COMPRESSED if compressed else 0)
        record = _HEADER.pack(step, len(block) + _CHECKSUM.size, flags) + block
        record += _CHECKSUM.pack(zlib.crc32(record))
        if (written := self._file.write(record)) < len(record):
            self._file.truncate(self._file.tell() - written)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def close(self) -> None:
        self._file.close()


class _Block(NamedTuple):
    step: int
    start: int
    end: int
    flags: int | None  # None for the rest of a file, from a header that is damaged


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def blocks(self, offset: int = 0, stop: int | None = None) -> Iterator[_Block]:
        size = self._file.seek(0, os.SEEK_END)
        stop = size if stop is None else min(stop, size)
        step = 1
        while (start := offset + _HEADER.size) <= stop:
            self._file.seek(offset)
            if len(header := self._file.read(_HEADER.size)) < _HEADER.size:
                return  # The log has been cut short since.
            number, length, flags = _HEADER.unpack(header)
            if not length or flags > _COMPRESSED | _CHECKED:
                yield _Block(step, start, stop, None)
                return
            if (offset := start + length) > stop:
                return  # The writer is half-way through this block, or was killed there.
            yield _Block(step := number, start, offset, flags)

    def read(self, block: _Block) -> bytes:
        """A line that says so takes the place of a damaged block."""
        if block.flags is None:
            return _DAMAGE
        self._file.seek(block.start)
        data = self._file.read(length := block.end - block.start)
        if block.flags & _CHECKED:
            data, checksum = data[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
            header = _HEADER.pack(block.step, length, block.flags)
            if _CHECKSUM.pack(zlib.crc32(data, zlib.crc32(header))) != checksum:
                return _DAMAGE
        return self._decompressed(data) if block.flags & _COMPRESSED else data

    def _decompressed(self, data: bytes) -> bytes:
        import zstandard

        try:
            return self._decompressor.decompress(data)
        except zstandard.ZstdError:  # Those of earlier releases have no checksum.
            return _DAMAGE

    @cached_property
    def _decompressor(self) -> "zstandard.ZstdDecompressor":
        import zstandard

        return zstandard.ZstdDecompressor()


@cache
def _compressor() -> "zstandard.ZstdCompressor":
    import zstandard

    return zstandard.ZstdCompressor(level=1)
