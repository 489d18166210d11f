"""Concurrency groups across the server's runs. Unlike a local run's, they outlast a restart."""

from hotlap.engine import messages
from hotlap.store.database import Database
from hotlap.store.server.journal import Journal
from hotlap.workflow.concurrency import Concurrency


class Turns:
    """To be used inside a transaction."""

    def __init__(self, database: Database, journal: Journal) -> None:
        self._database = database
        self._journal = journal

    def request(self, run: int, ticket: int, concurrency: Concurrency) -> None:
        plan = self._journal.plan(run)
        # A fork chooses its groups' names, and must not cancel the repository's own runs.
        owner = plan.cache_scopes[0] if plan.trust == "fork" else ""
        name = "\n".join((plan.source.identity, owner, concurrency.group))
        if concurrency.cancel_in_progress:
            self._revoke("name = ?", name)
        elif concurrency.max_pending == 1:
            self._revoke("name = ? AND NOT held", name)
        waiting = "SELECT count(*) FROM turns WHERE name = ? AND NOT held AND NOT revoked"
        is_full = self._database.value(waiting, name) >= concurrency.max_pending
        insert = "INSERT INTO turns (name, title, run, ticket) VALUES (?,?,?,?)"
        self._database.execute(insert, name, concurrency.group, run, ticket)
        if is_full:
            self._revoke("run = ? AND ticket = ?", run, ticket)
        self._grant(name)

    def release(self, run: int, ticket: int | None = None) -> None:
        """Without a ticket, all of the run's."""
        delete = "DELETE FROM turns WHERE run = ?1 AND (?2 IS NULL OR ticket = ?2) RETURNING name"
        for (name,) in self._database.rows(delete, run, ticket):
            self._grant(name)

    def _revoke(self, condition: str, *values: object) -> None:
        update = f"UPDATE turns SET revoked = 1 WHERE NOT revoked AND {condition}"
        for run, ticket in self._database.rows(f"{update} RETURNING run, ticket", *values):
            self._journal.tell(run, messages.GroupRevoked(ticket))

    def _grant(self, name: str) -> None:
        for run, ticket in self._database.rows(
            "UPDATE turns SET held = 1 WHERE id = "
            "(SELECT min(id) FROM turns WHERE name = ?1 AND NOT revoked) "
            "AND NOT EXISTS (SELECT 1 FROM turns WHERE name = ?1 AND held) RETURNING run, ticket",
            name,
        ):
            self._journal.tell(run, messages.GroupGranted(ticket))
