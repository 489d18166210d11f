"""Tells runs when their concurrency groups are granted or taken away."""

import asyncio
from collections.abc import Callable
from typing import Literal

from hotlap.common.tasks import in_daemon_thread
from hotlap.store.database import Database
from hotlap.store.groups import ConcurrencyGroups
from hotlap.store.processes import has_ended
from hotlap.worker.state import recover
from hotlap.workflow.concurrency import Concurrency

State = Literal["waiting", "granted", "revoked"]


class GroupWatcher:
    def __init__(self, database: Database, process: str, identity: str) -> None:
        self._database = database
        self._process = process
        self._groups = ConcurrencyGroups(database, process, identity)
        self._listeners: dict[int, Callable[[State], None]] = {}
        self._told: dict[int, State] = {}
        self._watched: dict[str, asyncio.Task[None]] = {}

    def request(self, concurrency: Concurrency, listener: Callable[[State], None]) -> int:
        ticket = self._groups.request(concurrency)
        self._listeners[ticket] = listener
        return ticket

    def release(self, ticket: int) -> None:
        del self._listeners[ticket]
        self._groups.release(ticket)

    def look(self) -> None:
        """To be called when this process's bell rings."""
        for ticket in self._groups.tickets() if self._listeners else ():
            state: State = "revoked" if ticket.revoked else "granted" if ticket.held else "waiting"
            if self._told.get(ticket.id) != state:
                self._told[ticket.id] = state
                self._listeners[ticket.id](state)
            if ticket.holder and ticket.holder not in (self._process, *self._watched):
                self._watched[ticket.holder] = asyncio.create_task(self._outlive(ticket.holder))

    async def _outlive(self, holder: str) -> None:
        """A holder that is killed rings no bell, but its lock is released."""
        await in_daemon_thread(lambda: has_ended(self._database.home, holder, wait=True))
        recover(self._database)
        self.look()
