"""Secrets as they are stored: sealed, under their repository, environment and name."""

import time

from msgspec import Struct

from hotlap.store.database import Database

SecretKey = tuple[str, str, str]
_BY_KEY = "WHERE repository = ? AND environment = ? AND name = ?"


class SecretName(Struct, frozen=True):
    name: str
    environment: str
    changed: float


def put_secret(database: Database, key: SecretKey, sealed: bytes) -> None:
    database.execute("INSERT OR REPLACE INTO secrets VALUES (?,?,?,?,?)", *key, sealed, time.time())


def delete_secret(database: Database, key: SecretKey) -> bool:
    return bool(database.execute(f"DELETE FROM secrets {_BY_KEY}", *key).rowcount)


def sealed_secret(database: Database, key: SecretKey) -> bytes:
    """Empty if there is none."""
    return database.value(f"SELECT sealed FROM secrets {_BY_KEY}", *key) or b""


def secret_names(database: Database, repository: str) -> list[SecretName]:
    query = "SELECT name, environment, changed FROM secrets WHERE repository = ? ORDER BY 2, 1"
    return [SecretName(*row) for row in database.rows(query, repository)]
