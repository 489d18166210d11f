"""The workers that the server has asked its pools for, each with a token for its one start."""

import time

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.store import access
from hotlap.store.database import Database

_REMEMBERED_SECONDS = 24 * 60 * 60


class WorkerRequest(Struct, frozen=True):
    name: str  # the worker's, and its token's
    pool: str
    requested: float
    joined: float | None
    ended: float | None
    failure: str
    output: str  # the end of what a worker that failed has printed


class WorkerRequests:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str, pool: str) -> str:
        """Gives its token. It is stored before it is made, so that no restart can lose it."""
        with self._database.durably():
            insert = "INSERT INTO worker_requests (name, pool, requested) VALUES (?,?,?)"
            self._database.execute(insert, name, pool, time.time())
            return access.create_token(self._database, name, "worker")

    def open(self, pool: str) -> list[WorkerRequest]:
        query = "SELECT * FROM worker_requests WHERE pool = ? AND ended IS NULL ORDER BY requested"
        return self._database.records(WorkerRequest, query, pool)

    def failures(self, pool: str) -> list[WorkerRequest]:
        """Those since a worker last did its work, the latest first."""
        query = (
            "SELECT * FROM worker_requests WHERE pool = ?1 AND failure != '' AND ended > "
            "(SELECT coalesce(max(ended), 0) FROM worker_requests WHERE pool = ?1 "
            "AND failure = '' AND joined) ORDER BY ended DESC"
        )
        return self._database.records(WorkerRequest, query, pool)

    def admit(self, name: str, token: str) -> None:
        """Does nothing for a worker that no pool has to do with."""
        query = "SELECT name FROM worker_requests WHERE name IN (?, ?)"
        if not self._database.value(query, name, token):
            return
        update = "UPDATE worker_requests SET joined = ? WHERE name = ? AND joined IS NULL"
        if name != token or not self._database.execute(update, time.time(), name).rowcount:
            raise HotlapError(f'a pool\'s token is good for one start of its own worker, "{token}"')

    def pool_of(self, name: str) -> str:
        return self._database.value("SELECT pool FROM worker_requests WHERE name = ?", name) or ""

    def has_worked(self, name: str) -> bool:
        return bool(self._database.value("SELECT 1 FROM attempts WHERE worker = ?", name))

    def end(self, name: str, failure: str = "", output: str = "") -> None:
        now, execute = time.time(), self._database.execute
        with self._database.transaction():
            update = "UPDATE worker_requests SET ended = ?, failure = ?, output = ? WHERE name = ?"
            execute(update, now, failure, output, name)
            execute("DELETE FROM tokens WHERE name = ?", name)
            execute("DELETE FROM worker_requests WHERE ended < ?", now - _REMEMBERED_SECONDS)

    def revoke_all_but(self, pools: list[str]) -> None:
        """For pools that have left the settings. Without its token, a worker leaves by itself."""
        query = "SELECT name, pool FROM worker_requests WHERE ended IS NULL"
        for name, pool in self._database.rows(query):
            if pool not in pools:
                self.end(name)
