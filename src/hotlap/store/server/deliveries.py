"""Every event that may start runs is written here first, once, and is then dealt with in order."""

import json
import time
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from hotlap.common.tasks import Wakeup
from hotlap.common.versioned import StoredFormat
from hotlap.source.payloads import Payload
from hotlap.store.database import Database

_REMEMBERED_SECONDS = 30 * 24 * 60 * 60  # GitHub can redeliver for three days.


class Delivery(Struct, frozen=True):
    event: str
    payload: Payload
    only: str = ""  # the path of the one workflow that it is for
    depth: int = 0  # how many runs led to it


DELIVERY_FORMAT = StoredFormat[Delivery]("delivery", Delivery)


class Receipt(Struct, frozen=True):
    id: int
    repository: str
    key: str
    event: str
    received: float
    is_pending: bool
    outcome: str


class Inbox:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._arrivals: dict[str, Wakeup] = {}  # Two threads add to it, so with setdefault.

    def add(self, repository: str, key: str, delivery: Delivery) -> int | None:
        """Its number, or None if one with that key has come before."""
        number: int | None = self._database.value(
            "INSERT INTO deliveries (repository, key, event, received, payload) "
            "VALUES (?,?,?,?,?) ON CONFLICT DO NOTHING RETURNING id",
            *(repository, key, delivery.event, time.time(), DELIVERY_FORMAT.pack(delivery)),
        )
        self._arrivals.setdefault(repository, Wakeup()).set()
        return number

    async def next(self, repository: str) -> tuple[int, Delivery]:
        query = (
            "SELECT id, payload FROM deliveries WHERE repository = ? AND payload IS NOT NULL "
            "ORDER BY id LIMIT 1"
        )
        arrival = self._arrivals.setdefault(repository, Wakeup())
        while not (rows := await self._database.call(self._database.rows, query, repository)):
            await arrival.wait()
        return rows[0]["id"], DELIVERY_FORMAT.unpack(rows[0]["payload"])

    def explain(self, delivery: int, outcome: str) -> None:
        self._database.execute("UPDATE deliveries SET outcome = ? WHERE id = ?", outcome, delivery)

    def settle(self, delivery: int, outcome: str) -> None:
        update = "UPDATE deliveries SET payload = NULL, outcome = ? WHERE id = ?"
        self._database.execute(update, outcome, delivery)

    def give_up(self, delivery: int, outcome: str) -> None:
        """Its key is free again, so that the forge's redelivery is no duplicate."""
        update = "UPDATE deliveries SET payload = NULL, outcome = ?, key = key || ' #' || id"
        self._database.execute(f"{update} WHERE id = ?", outcome, delivery)

    def settle_all_but(self, repositories: Iterable[str], outcome: str) -> None:
        self._database.execute(
            "UPDATE deliveries SET payload = NULL, outcome = ? WHERE payload IS NOT NULL "
            "AND repository NOT IN (SELECT value FROM json_each(?))",
            *(outcome, json.dumps([*repositories])),
        )

    def is_pending(self, repository: str, event: str) -> bool:
        query = "SELECT 1 FROM deliveries WHERE repository = ? AND payload IS NOT NULL"
        return bool(self._database.value(f"{query} AND event = ? LIMIT 1", repository, event))

    def recent(self, limit: int) -> list[Receipt]:
        query = (
            "SELECT id, repository, key, event, received, payload IS NOT NULL AS is_pending, "
            "outcome FROM deliveries ORDER BY id DESC LIMIT ?"
        )
        return self._database.records(Receipt, query, limit)

    def forget(self, delivery: int) -> None:
        self._database.execute("DELETE FROM deliveries WHERE id = ?", delivery)

    def forget_old(self) -> None:
        delete = "DELETE FROM deliveries WHERE payload IS NULL AND received < ?"
        self._database.execute(delete, time.time() - _REMEMBERED_SECONDS)


class Cursors:
    """How far polling and schedules have got. A cursor moves with the delivery that it causes."""

    def __init__(self, database: Database, repository: str, kind: str) -> None:
        self._database = database
        self._key = (repository, kind)

    def all(self) -> dict[str, Any]:
        query = "SELECT name, value FROM marks WHERE repository = ? AND kind = ?"
        return {row[0]: row[1] for row in self._database.rows(query, *self._key)}

    def put(self, name: str, value: str | float) -> None:
        insert = "INSERT OR REPLACE INTO marks VALUES (?,?,?,?)"
        self._database.execute(insert, *self._key, name, value)

    def clear(self) -> None:
        self._database.execute("DELETE FROM marks WHERE repository = ? AND kind = ?", *self._key)

    def drop_below(self, value: float) -> None:
        delete = "DELETE FROM marks WHERE repository = ? AND kind = ? AND value < ?"
        self._database.execute(delete, *self._key, value)

    def drop(self, name: str) -> None:
        delete = "DELETE FROM marks WHERE repository = ? AND kind = ? AND name = ?"
        self._database.execute(delete, *self._key, name)
