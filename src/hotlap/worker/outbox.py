"""Sends a job's events to its server in numbered batches."""

import asyncio
import contextlib
import itertools
import os
import struct
from collections.abc import Awaitable, Callable
from typing import BinaryIO

import msgspec

from hotlap import events

_LENGTH = struct.Struct("<I")
_BATCH_BYTES = 1 << 20

SendBatch = Callable[[int, list[msgspec.Raw]], Awaitable[None]]  # its number, and its events


class Outbox:
    """The events that wait are on disk, however many."""

    def __init__(self, send: SendBatch, spool: BinaryIO, batch_seconds: float) -> None:
        """An event waits for up to `batch_seconds`, so that others can go with it."""
        self._send = send
        self._batch_seconds = batch_seconds
        self._spool = spool.fileno()
        self._read = self._written = 0
        self._has_news = asyncio.Event()
        self._closed = asyncio.Event()

    def emit(self, event: events.RunEvent) -> None:
        data = msgspec.msgpack.encode(event)
        record, at = memoryview(_LENGTH.pack(len(data)) + data), self._written
        while record:  # A full disk first shortens a write, and refuses only the next.
            size = os.pwrite(self._spool, record, at)
            record, at = record[size:], at + size
        self._written = at
        self._has_news.set()

    def close(self) -> None:
        self._closed.set()
        self._has_news.set()

    async def send(self) -> None:
        """Returns once it is closed and the server has everything."""
        numbers = itertools.count(1)
        while True:
            await self._has_news.wait()
            if self._batch_seconds and self._written - self._read < _BATCH_BYTES:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._closed.wait(), self._batch_seconds)
            if batch := self._take():
                await self._send(next(numbers), batch)
            if self._read == self._written:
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
