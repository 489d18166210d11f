"""Concurrency groups, shared by every process that uses this state folder."""

import hashlib
from typing import NamedTuple

from hotlap.store.database import Database
from hotlap.store.processes import wake_process
from hotlap.workflow.concurrency import Concurrency


class GroupTicket(NamedTuple):
    id: int
    held: bool
    revoked: bool
    holder: str | None  # the process that holds the group now


class ConcurrencyGroups:
    """After any change, every process with a ticket in that group is woken to look."""

    def __init__(self, database: Database, process: str, identity: str) -> None:
        self._database = database
        self._process = process
        self._identity = identity

    def request(self, concurrency: Concurrency) -> int:
        execute = self._database.execute
        name = hashlib.sha256(f"{self._identity}\n{concurrency.group}".encode()).hexdigest()
        with self._database.transaction():
            if concurrency.cancel_in_progress:
                execute("UPDATE tickets SET revoked = 1 WHERE name = ?", name)
            elif concurrency.max_pending == 1:
                execute("UPDATE tickets SET revoked = 1 WHERE name = ? AND NOT held", name)
            ticket = self._database.value(
                "INSERT INTO tickets (name, process, revoked) SELECT ?1, ?2, count(*) >= ?3 "
                "FROM tickets WHERE name = ?1 AND NOT held AND NOT revoked RETURNING id",
                *(name, self._process, concurrency.max_pending),
            )
            granted = self._grant()
        self._wake(name, *granted)
        return int(ticket)

    def release(self, ticket: int) -> None:
        with self._database.transaction():
            name = self._database.value("DELETE FROM tickets WHERE id = ? RETURNING name", ticket)
            granted = self._grant()
        self._wake(name, *granted)

    def tickets(self) -> list[GroupTicket]:
        """This process's own, after handing on any group whose holder has ended."""
        self._wake(*self._grant())
        query = (
            "SELECT id, held, revoked, (SELECT process FROM tickets WHERE name = own.name AND held)"
            " FROM tickets AS own WHERE process = ? ORDER BY id"
        )
        return [GroupTicket(*row) for row in self._database.rows(query, self._process)]

    def _grant(self) -> list[str]:
        granted = self._database.rows(
            "UPDATE tickets SET held = 1 WHERE id IN (SELECT min(id) FROM tickets WHERE NOT revoked"
            " AND name NOT IN (SELECT name FROM tickets WHERE held) GROUP BY name) RETURNING name"
        )
        return [row["name"] for row in granted]

    def _wake(self, *names: str) -> None:
        query = "SELECT process FROM tickets WHERE name = ?"
        for process in {row[0] for name in names for row in self._database.rows(query, name)}:
            wake_process(self._database.home, process)
