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

TicketState = Literal["waiting", "granted", "revoked"]
Listener = Callable[[TicketState], None]


class GroupWatcher:
    def __init__(self, database: Database, process: str, identity: str) -> None:
        self._database = database
        self._process = process
        self._identity = identity
        self._groups = ConcurrencyGroups(database, process)
        self._listeners: dict[tuple[int, int], Listener] = {}
        self._told: dict[tuple[int, int], TicketState] = {}
        self._watched: dict[str, asyncio.Task[None]] = {}

    def request(self, run: int, number: int, concurrency: Concurrency, listener: Listener) -> None:
        self._groups.request(run, number, self._identity, concurrency)
        self._listeners[run, number] = listener

    def release(self, run: int, number: int) -> None:
        del self._listeners[run, number]
        self._groups.release(run, number)

    def look(self) -> None:
        """To be called whenever this process is woken."""
        for ticket in self._groups.tickets() if self._listeners else ():
            key = ticket.run, ticket.number
            state: TicketState = (
                "revoked" if ticket.revoked else "granted" if ticket.held else "waiting"
            )
            if self._told.get(key) != state:
                self._told[key] = state
                self._listeners[key](state)
            if (holder := ticket.holder) and holder not in (self._process, *self._watched):
                self._watched[holder] = asyncio.create_task(self._await_end_of(holder))

    async def _await_end_of(self, holder: str) -> None:
        """A holder that is killed wakes nobody, but its lock is released."""
        await in_daemon_thread(lambda: has_ended(self._database.home, holder, wait=True))
        recover(self._database)
        self.look()
