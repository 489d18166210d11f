"""The Actions cache: archives under keys, scoped by repository and branch."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hotlap.store.database import Database
from hotlap.store.files.blobs import Pointer, blob_size, blobs_of


class StoredCache(NamedTuple):
    id: int
    key: str
    size: int
    digest: str  # SHA-256; empty for those of earlier releases

    @property
    def content_id(self) -> str:
        """Its `id` may come again, in another state folder or after a restore."""
        return self.digest or str(self.id)


def cache_file(database: Database, cache: int) -> Path:
    """To be read, and never changed."""
    return blobs_of(database.home).local_file(_key(cache))


def cache_pointer(database: Database, cache: int) -> Pointer | None:
    return blobs_of(database.home).pointer(_key(cache))


def list_caches(database: Database) -> list[StoredCache]:
    return [StoredCache(*row) for row in database.rows("SELECT id, key, size, digest FROM caches")]


def find_cache(
    database: Database, identity: str, scopes: Sequence[str], version: str, keys: Sequence[str]
) -> StoredCache | None:
    """In each scope in turn, for each key: that very key, or else the newest that it starts."""
    query = (
        "SELECT id, key, size, digest FROM caches WHERE identity = ?1 AND scope = ?2 "
        "AND version = ?3 AND substr(key, 1, length(?4)) = ?4 ORDER BY key = ?4 DESC, id DESC"
    )
    for scope in scopes:
        for key in keys:
            for row in database.rows(query, identity, scope, version, key):
                cache = StoredCache(*row)
                if blobs_of(database.home).stat(_key(cache.id)):
                    update = "UPDATE caches SET used = ? WHERE id = ?"
                    database.execute(update, time.time(), cache.id)
                    return cache
                delete_cache(database, cache.id)
    return None


def add_cache(
    database: Database,
    identity: str,
    scope: str,
    version: str,
    key: str,
    archive: Path,
    digest: str = "",
) -> int | None:
    """Moves a complete archive in. An entry is never replaced: None says the key is taken."""
    with database.transaction():
        cache: int | None = database.value(
            "INSERT INTO caches (identity, scope, version, key, size, used, digest) "
            "VALUES (?,?,?,?,?,?,?) ON CONFLICT DO NOTHING RETURNING id",
            *(identity, scope, version, key, blob_size(archive), time.time(), digest),
        )
        if cache:
            blobs_of(database.home).put(_key(cache), archive)
    return cache


def delete_cache(database: Database, cache: int, unless_used_after: float = math.inf) -> bool:
    delete = "DELETE FROM caches WHERE id = ? AND used <= ?"
    if is_deleted := bool(database.execute(delete, cache, unless_used_after).rowcount):
        blobs_of(database.home).delete(_key(cache))
    return is_deleted


def _key(cache: int) -> str:
    return f"caches/{cache}"
