"""Concurrency groups: which run or job holds each, and which wait for it or are cancelled."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

from hotlap.engine.messages import GroupGranted, GroupRevoked
from hotlap.store.database import Database
from hotlap.store.processes import wake_process
from hotlap.workflow.concurrency import Concurrency

Tell = Callable[[int, GroupGranted | GroupRevoked], None]  # a run, and what its engine is to hear


class GroupTicket(NamedTuple):
    run: int
    number: int  # as the run's engine gave it
    held: bool
    revoked: bool
    holder: str | None  # the process that holds the group now


class ConcurrencyGroups:
    def __init__(
        self, database: Database, process: str | None, tell: Tell = lambda *_: None
    ) -> None:
        """Tickets end with their `process`, which is woken to look at them after any change.

        A server's outlast it, so it names no process, and is told inside the transaction.
        """
        self._database = database
        self._process = process
        self._tell = tell

    def request(self, run: int, number: int, owner: str, concurrency: Concurrency) -> None:
        """Groups of one name are the same group only if they have the same owner."""
        name, title = f"{owner}\n{concurrency.group}", concurrency.group
        if self._process:  # A local run's inputs, and so its group's name, may hold a secret.
            name, title = hashlib.sha256(name.encode()).hexdigest(), ""
        with self._database.transaction():
            if concurrency.cancel_in_progress:
                self._revoke("name = ?", name)
            elif concurrency.max_pending == 1:
                self._revoke("name = ? AND NOT held", name)
            waiting = "SELECT count(*) FROM tickets WHERE name = ? AND NOT held AND NOT revoked"
            is_full = self._database.value(waiting, name) >= concurrency.max_pending
            insert = "INSERT INTO tickets (name, title, process, run, number) VALUES (?,?,?,?,?)"
            self._database.execute(insert, name, title, self._process, run, number)
            if is_full:
                self._revoke("run = ? AND number = ?", run, number)
            self._grant(name)
        self._wake(name)

    def release(self, run: int, number: int | None = None) -> None:
        """Without a number, all of the run's."""
        delete = "DELETE FROM tickets WHERE run = ?1 AND (?2 IS NULL OR number = ?2) RETURNING name"
        with self._database.transaction():
            names = self._database.column(delete, run, number)
            for name in names:
                self._grant(name)
        for name in names:
            self._wake(name)

    def tickets(self) -> list[GroupTicket]:
        """This process's own, after handing on any of its groups whose holder has ended."""
        names = "SELECT DISTINCT name FROM tickets WHERE process = ?"
        for (name,) in self._database.rows(names, self._process):
            if self._grant(name):
                self._wake(name)
        query = (
            "SELECT run, number, held, revoked, "
            "(SELECT process FROM tickets WHERE name = own.name AND held) "
            "FROM tickets AS own WHERE process = ? ORDER BY id"
        )
        return [GroupTicket(*row) for row in self._database.rows(query, self._process)]

    def _revoke(self, condition: str, *values: object) -> None:
        update = f"UPDATE tickets SET revoked = 1 WHERE NOT revoked AND {condition}"
        for run, number in self._database.rows(f"{update} RETURNING run, number", *values):
            self._tell(run, GroupRevoked(number))

    def _grant(self, name: str) -> bool:
        granted = self._database.rows(
            "UPDATE tickets SET held = 1 WHERE id = "
            "(SELECT min(id) FROM tickets WHERE name = ?1 AND NOT revoked) "
            "AND NOT EXISTS (SELECT 1 FROM tickets WHERE name = ?1 AND held) RETURNING run, number",
            name,
        )
        for run, number in granted:
            self._tell(run, GroupGranted(number))
        return bool(granted)

    def _wake(self, name: str) -> None:
        query = "SELECT DISTINCT process FROM tickets WHERE name = ? AND process IS NOT NULL"
        for (process,) in self._database.rows(query, name):
            wake_process(self._database.home, process)
