"""Moves blobs to a bucket and back, and deletes the objects that nothing points to any more.

An object is on record before it exists, and only those on record are ever deleted.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.store.database import Database
from hotlap.store.files.blobs import FETCHED, POINTER_SUFFIX, Pointer, blobs_of, read_pointer
from hotlap.store.files.bucket import Bucket
from hotlap.store.files.layout import run_folder

_FETCHED_SECONDS = 60 * 60
_LONGEST_UPLOAD = 24 * 60 * 60
_BEING_MOVED = "moving"
_SETTLED = """
    SELECT name, bucket FROM objects WHERE CASE
        WHEN attempt THEN attempt NOT IN (SELECT id FROM attempts WHERE outcome IS NULL)
        ELSE upload IS NULL OR created < ? END
"""


def add_object(database: Database, bucket: Bucket, attempt: int | None) -> str:
    name, address = os.urandom(16).hex(), msgspec.json.encode(bucket).decode()
    insert = "INSERT INTO objects VALUES (?,?,?,?,?)"
    database.execute(insert, name, address, time.time(), attempt, _BEING_MOVED)
    return name


def set_upload(database: Database, name: str, upload: str | None) -> None:
    database.execute("UPDATE objects SET upload = ? WHERE name = ?", upload, name)


def upload_of(database: Database, name: str, attempt: int) -> str | None:
    """None once it is complete."""
    query = "SELECT upload FROM objects WHERE name = ? AND attempt = ?"
    if not (rows := database.rows(query, name, attempt)):
        raise HotlapError(f"attempt {attempt} has begun no such upload")
    upload: str | None = rows[0][0]
    return upload


def move_to_bucket(database: Database, bucket: Bucket, since: float = 0) -> Iterator[int]:
    """The size of each cache, and each file of a run that has ended, as it is moved."""
    for file in _local_blobs(database, since):
        name = add_object(database, bucket, None)
        try:
            with contextlib.suppress(FileNotFoundError):  # It has been dropped meanwhile.
                size = file.stat().st_size
                bucket.upload(name, file)
                _replace_by(Pointer(bucket, name, size), file)
                yield size
        finally:
            set_upload(database, name, None)


def move_to_folder(database: Database) -> Iterator[int]:
    blobs = blobs_of(database.home)
    for file in _pointer_files(database.home):
        key = str(file.relative_to(database.home).with_suffix(""))
        with contextlib.suppress(FileNotFoundError):
            blobs.put(key, blobs.local_file(key))
            file.unlink()
            yield (database.home / key).stat().st_size


def delete_cut_uploads(database: Database) -> None:
    query = f"{_SETTLED} AND upload IS NOT NULL AND attempt"
    for name, bucket in database.rows(query, 0):
        _delete(database, name, bucket)


def delete_unused(database: Database) -> None:
    """It reads every pointer. A rerun may copy one meanwhile, so it looks twice."""
    unused = {row[0]: row[1] for row in database.rows(_SETTLED, time.time() - _LONGEST_UPLOAD)}
    for _ in range(2):
        for pointer in map(read_pointer, _pointer_files(database.home) if unused else ()):
            unused.pop(pointer.name if pointer else "", None)
    for name, bucket in unused.items():
        _delete(database, name, bucket)
    for file in database.home.glob(f"{FETCHED}/*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - file.stat().st_mtime > _FETCHED_SECONDS:
                file.unlink()


def _replace_by(pointer: Pointer, file: Path) -> None:
    written = pointer.write(file)
    try:
        file.unlink()
    except FileNotFoundError:
        written.unlink()
        raise


def _delete(database: Database, name: str, bucket: str) -> None:
    msgspec.json.decode(bucket, type=Bucket).delete(name)
    (database.home / FETCHED / name).unlink(missing_ok=True)
    database.execute("DELETE FROM objects WHERE name = ?", name)


def _local_blobs(database: Database, since: float) -> Iterator[Path]:
    home = database.home
    caches = database.column("SELECT id FROM caches WHERE used >= ?", since)
    yield from filter(Path.exists, (home / f"caches/{cache}" for cache in caches))
    for run in database.column("SELECT id FROM runs WHERE finished >= ?", since):
        files = (*run_folder(home, run).glob("*.log"), *run_folder(home, run).glob("artifact-*"))
        yield from (file for file in files if file.suffix != POINTER_SUFFIX)


def _pointer_files(home: Path) -> Iterator[Path]:
    for folder in ("caches", "runs/*"):
        yield from home.glob(f"{folder}/*{POINTER_SUFFIX}")
