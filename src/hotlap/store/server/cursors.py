"""How far polling and schedules have got. A cursor moves with the delivery that it causes."""

from typing import Any

from hotlap.store.database import Database


class Cursors:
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

    def drop(self, name: str) -> None:
        delete = "DELETE FROM marks WHERE repository = ? AND kind = ? AND name = ?"
        self._database.execute(delete, *self._key, name)
