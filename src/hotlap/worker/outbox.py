"""Sends a job's events in numbered batches. Those that wait are on disk, however many they are."""

import asyncio
import contextlib
import itertools
import os
import struct
from typing import BinaryIO

import msgspec

from hotlap import events
from hotlap.fleet.worker.link import ServerLink

_LENGTH = struct.Struct("<I")
_BATCH_BYTES = 1 << 20
_GATHER_SECONDS = 0.1  # A job that prints line by line makes ten calls a second, not thousands.


class Outbox:
    def __init__(self, link: ServerLink, spool: BinaryIO) -> None:
        self._link = link
        self._spool = spool.fileno()
        self._read = self._written = 0
        self._stirred = asyncio.Event()
        self._closed = asyncio.Event()

    def emit(self, event: events.RunEvent) -> None:
        data = msgspec.msgpack.encode(event)
        record, at = memoryview(_LENGTH.pack(len(data)) + data), self._written
        while record:  # A full disk first shortens a write, and refuses only the next.
            size = os.pwrite(self._spool, record, at)
            record, at = record[size:], at + size
        self._written = at
        self._stirred.set()

    def close(self) -> None:
        self._closed.set()
        self._stirred.set()

    async def send(self) -> None:
        """Returns once it is closed and the server has everything."""
        numbers = itertools.count(1)
        while True:
            await self._stirred.wait()
            if self._written - self._read < _BATCH_BYTES:
                await self._gather()
            if batch := self._take():
                await self._link.call("PUT", f"/events/{next(numbers)}", batch)
            if self._read == self._written:
                if self._closed.is_set():
                    return
                self._stirred.clear()
                self._read = self._written = 0
                os.ftruncate(self._spool, 0)

    async def _gather(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._closed.wait(), _GATHER_SECONDS)

    def _take(self) -> list[msgspec.Raw]:
        batch, end = [], min(self._written, self._read + _BATCH_BYTES)
        while self._read < end:
            (size,) = _LENGTH.unpack(os.pread(self._spool, _LENGTH.size, self._read))
            batch.append(msgspec.Raw(os.pread(self._spool, size, self._read + _LENGTH.size)))
            self._read += _LENGTH.size + size
        return batch
