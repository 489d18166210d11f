"""Sends a job's events to its server in numbered batches."""

import asyncio
import contextlib
import os
import struct
from collections.abc import Awaitable, Callable
from typing import BinaryIO

import msgspec

from hotlap import events
from hotlap.common.tasks import Interrupted, unless

_LENGTH = struct.Struct("<I")
_BATCH_BYTES = 1 << 20

SendBatch = Callable[[int, list[msgspec.Raw]], Awaitable[None]]  # its number, and its events


class BatchPace:
    """For how long events wait, so that others can go with them. A server can lengthen that."""

    def __init__(self, least_seconds: float = 0) -> None:
        self.viewed: list[int] = []
        self.changed = asyncio.Event()
        self._least_seconds = self._seconds = least_seconds

    def set(self, seconds: float, viewed: list[int]) -> None:
        """The logs of `viewed` runs do not wait any longer for it."""
        self._seconds = max(seconds, self._least_seconds)
        if viewed != self.viewed:
            self.viewed, changed, self.changed = viewed, self.changed, asyncio.Event()
            changed.set()

    def seconds_for(self, run: int, batch: int) -> float:
        return self._least_seconds if run in self.viewed or batch == 1 else self._seconds


class Outbox:
    """The events that wait are on disk, however many."""

    def __init__(self, send: SendBatch, spool: BinaryIO, pace: BatchPace, run: int) -> None:
        self._send = send
        self._pace, self._run = pace, run
        self._spool = spool.fileno()
        self._read = self._written = 0
        self._has_news = asyncio.Event()
        self._closed = asyncio.Event()
        self.is_delivered = asyncio.Event()  # all that has been emitted

    def emit(self, event: events.RunEvent) -> None:
        data = msgspec.msgpack.encode(event)
        record, at = memoryview(_LENGTH.pack(len(data)) + data), self._written
        while record:  # A full disk first shortens a write, and refuses only the next.
            size = os.pwrite(self._spool, record, at)
            record, at = record[size:], at + size
        self._written = at
        self.is_delivered.clear()
        self._has_news.set()

    def close(self) -> None:
        self._closed.set()
        self._has_news.set()

    async def send(self) -> None:
        """Returns once it is closed and the server has everything."""
        number = 1
        while True:
            await self._has_news.wait()
            seconds = self._pace.seconds_for(self._run, number)
            if seconds and self._written - self._read < _BATCH_BYTES:
                with contextlib.suppress(TimeoutError, Interrupted):
                    async with asyncio.timeout(seconds):
                        await unless(self._pace.changed, self._closed.wait())
            if batch := self._take():
                await self._send(number, batch)
                number += 1
            if self._read == self._written:
                self.is_delivered.set()
                if self._closed.is_set():
                    return
                self._has_news.clear()
                self._read = self._written = 0
                os.ftruncate(self._spool, 0)

    def _take(self) -> list[msgspec.Raw]:
        batch, end = [], min(self._written, self._read + _BATCH_BYTES)
        while self._read < end:
            (size,) = _LENGTH.unpack(os.pread(self._spool, _LENGTH.size, self._read))
            batch.append(msgspec.Raw(os.pread(self._spool, size, self._read + _LENGTH.size)))
            self._read += _LENGTH.size + size
        return batch
