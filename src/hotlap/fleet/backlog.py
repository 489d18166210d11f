"""What Temporal has yet to be told. It is rebuilt from the store whenever the server starts."""

import asyncio
from collections.abc import Awaitable, Callable

from temporalio.client import Client
from temporalio.service import RPCError

from hotlap.fleet.temporal import TemporalConnection

_SENDERS = 8


class Backlog:
    """Numbers, each sent once however often it was added while it waited."""

    def __init__(
        self, connection: TemporalConnection, send: Callable[[Client, int], Awaitable[None]]
    ) -> None:
        self._connection = connection
        self._send = send
        self._waiting: set[int] = set()
        self._queue: asyncio.Queue[int] = asyncio.Queue()

    def add(self, number: int) -> None:
        if number not in self._waiting:
            self._waiting.add(number)
            self._queue.put_nowait(number)

    def discard(self, number: int) -> None:
        self._waiting.discard(number)

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_SENDERS):
                tasks.create_task(self._keep_sending())

    async def _keep_sending(self) -> None:
        while True:
            number = await self._queue.get()
            client = await self._connection.client()
            if number in self._waiting:
                self._waiting.remove(number)
                try:
                    await self._send(client, number)
                except RPCError as error:
                    self._connection.note(error)
                    self.add(number)
