"""A fleet's workers, and which attempts have reached them."""

import math
from typing import Literal, NamedTuple

from hotlap.store.database import Database


class WorkerSession(NamedTuple):
    name: str
    token: str  # the name of the one that it joined with
    session: str  # new for each process


class WorkerTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def fleet_id(self) -> str:
        return str(self._database.value("SELECT id FROM fleet"))

    def add(self, worker: WorkerSession) -> None:
        self._database.execute("INSERT INTO workers VALUES (?,?,?)", *worker)

    def remove(self, name: str) -> None:
        self._database.execute("DELETE FROM workers WHERE name = ?", name)

    def find(self, by: Literal["name", "session"], value: str) -> WorkerSession | None:
        rows = self._database.rows(f"SELECT * FROM workers WHERE {by} = ?", value)
        return WorkerSession(*rows[0]) if rows else None

    def accept(self, attempt: int) -> None:
        self._database.execute("INSERT OR IGNORE INTO accepted_attempts VALUES (?)", attempt)

    def has_accepted(self, attempt: int) -> bool:
        query = "SELECT 1 FROM accepted_attempts WHERE attempt = ?"
        return bool(self._database.value(query, attempt))

    def unaccepted(self, name: str, placed_before: float = math.inf) -> list[int]:
        query = (
            "SELECT id FROM attempts WHERE worker = ? AND outcome IS NULL AND started < ? "
            "AND id NOT IN accepted_attempts"
        )
        return self._database.column(query, name, placed_before)

    def running_runs(self, name: str) -> list[int]:
        query = "SELECT DISTINCT run FROM attempts WHERE worker = ? AND outcome IS NULL"
        return self._database.column(query, name)

    def count_live_attempts(self) -> int:
        return int(self._database.value("SELECT count(*) FROM attempts WHERE outcome IS NULL"))

    def live_attempts(self, name: str) -> dict[int, int]:
        """Each with whether it is to stop."""
        query = "SELECT id, stop FROM attempts WHERE worker = ? AND outcome IS NULL"
        return {row["id"]: row["stop"] for row in self._database.rows(query, name)}
