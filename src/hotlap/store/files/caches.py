"""The Actions cache: archives under keys, scoped by repository and branch."""

import time
from collections.abc import Sequence
from pathlib import Path

from hotlap.store.database import Database
from hotlap.store.files.blobs import blobs_of


def cache_file(database: Database, cache: int) -> Path:
    """To be read, and never changed."""
    return blobs_of(database.home).local_file(_key(cache))


def find_cache(
    database: Database, identity: str, scopes: Sequence[str], version: str, keys: Sequence[str]
) -> tuple[int, str] | None:
    """The id and key of the first match.

    In each scope in turn, for each key: that very key, or else the newest that it starts.
    """
    query = (
        "SELECT id, key FROM caches WHERE identity = ?1 AND scope = ?2 AND version = ?3 "
        "AND substr(key, 1, length(?4)) = ?4 ORDER BY key = ?4 DESC, id DESC"
    )
    for scope in scopes:
        for key in keys:
            for cache, found in database.rows(query, identity, scope, version, key):
                if blobs_of(database.home).stat(_key(cache)):
                    database.execute("UPDATE caches SET used = ? WHERE id = ?", time.time(), cache)
                    return cache, found
                delete_cache(database, cache)
    return None


def add_cache(
    database: Database, identity: str, scope: str, version: str, key: str, archive: Path
) -> int | None:
    """Moves a complete archive in. An entry is never replaced: None says the key is taken."""
    with database.transaction():
        cache: int | None = database.value(
            "INSERT INTO caches (identity, scope, version, key, size, used) VALUES (?,?,?,?,?,?) "
            "ON CONFLICT DO NOTHING RETURNING id",
            *(identity, scope, version, key, archive.stat().st_size, time.time()),
        )
        if cache:
            blobs_of(database.home).put(_key(cache), archive)
    return cache


def delete_cache(database: Database, cache: int) -> None:
    database.execute("DELETE FROM caches WHERE id = ?", cache)
    blobs_of(database.home).delete(_key(cache))


def _key(cache: int) -> str:
    return f"caches/{cache}"
