"""Keeps the state folder under its size cap."""

import contextlib
import json
import shutil
import time
from collections.abc import Collection

from msgspec import Struct, field

from hotlap.store.database import Database
from hotlap.store.files.artifacts import KNOWN_ID, delete_artifact
from hotlap.store.files.blobs import blobs_of
from hotlap.store.files.caches import delete_cache
from hotlap.store.files.layout import DOWNLOADED_FOLDERS, run_folder, run_prefix, size_of
from hotlap.store.files.saved_jobs import drop_saved_job, measure_saved_jobs

_MEASURE_EVERY = 60 * 60  # A download cache has too many files to count after every run.
_OLDEST_FIRST = """
    SELECT 'run' AS kind, id, finished AS used,
        bytes + (SELECT total(size) FROM artifacts WHERE run = runs.id) AS size
    FROM runs WHERE process IS NULL
    UNION ALL SELECT 'report', id, created, size FROM reports
    WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id = run AND process IS NOT NULL)
    AND NOT EXISTS (SELECT 1 FROM json_each(?2) WHERE value = run)
    UNION ALL SELECT 'cache', id, used, size FROM caches
    UNION ALL SELECT 'folder', path, used, size FROM folders
    WHERE (SELECT count(*) FROM processes) <= ?1  -- Another process's jobs may be using them.
    ORDER BY used
"""


class CleanupTotals(Struct):
    runs: int = 0
    caches: int = 0
    folders: int = 0
    artifacts: int = 0
    saved_jobs: int = field(default=0, name="remains")
    freed_bytes: int = 0
    kept_bytes: int = 0


def collect(database: Database, max_bytes: int, spare: Collection[int] = ()) -> CleanupTotals:
    """Drops expired artifacts, saved jobs, then what was used longest ago.

    A run spares its own results.
    """
    done = CleanupTotals()
    _measure_folders(database, every=not spare)
    measure_saved_jobs(database)
    query = f"SELECT run, {KNOWN_ID}, size FROM artifacts WHERE expires < ?"
    for run, artifact, size in database.rows(query, time.time()):
        delete_artifact(database, run, artifact)
        done.artifacts += 1
        done.freed_bytes += size
    done.kept_bytes = stored_bytes(database)
    if done.kept_bytes <= max_bytes and max_bytes:
        return done
    _drop_saved_jobs(database, done, max_bytes, spare)
    for kind, number, _, size in database.rows(_OLDEST_FIRST, len(spare) > 0, json.dumps([*spare])):
        if done.kept_bytes <= max_bytes and max_bytes:
            break
        if kind == "cache":
            delete_cache(database, number)
            done.caches += 1
        elif kind == "report":
            database.execute("DELETE FROM reports WHERE id = ?", number)
        elif kind == "folder":
            database.execute("DELETE FROM folders WHERE path = ?", number)
            shutil.rmtree(database.home / number, ignore_errors=True)
            done.folders += 1
        elif number not in spare:
            database.execute("DELETE FROM runs WHERE id = ?", number)
            blobs_of(database.home).delete_all(run_prefix(number))
            shutil.rmtree(run_folder(database.home, number), ignore_errors=True)  # what is no blob
            done.runs += 1
        else:
            continue
        done.kept_bytes -= int(size)
        done.freed_bytes += int(size)
    return done


def stored_bytes(database: Database) -> int:
    totals = (
        "SELECT (SELECT total(bytes) FROM runs) + (SELECT total(size) FROM artifacts)"
        " + (SELECT total(size) FROM caches) + (SELECT total(size) FROM folders)"
        " + (SELECT total(size) FROM remains)"
        " + (SELECT total(size) FROM reports)"
    )
    return int(database.value(totals))


def _drop_saved_jobs(
    database: Database, done: CleanupTotals, cap: int, spare: Collection[int]
) -> None:
    """They go first, oldest first. A run's own stay as far as they alone fit the cap."""
    rows = database.rows("SELECT run, job, coalesce(size, 0) FROM remains ORDER BY used")
    own_bytes = sum(size for run, _, size in rows if run in spare)
    for run, job, size in sorted(rows, key=lambda row: row[0] in spare):
        if cap and (own_bytes if run in spare else done.kept_bytes) <= cap:
            continue
        drop_saved_job(database, run, job)
        own_bytes -= size if run in spare else 0
        done.saved_jobs += 1
        done.kept_bytes -= size
        done.freed_bytes += size


def _measure_folders(database: Database, *, every: bool) -> None:
    now = time.time()
    rows = database.rows("SELECT path, used, measured FROM folders")
    known = {path: (used, measured) for path, used, measured in rows}
    for folder in (one for pattern in DOWNLOADED_FOLDERS for one in database.home.glob(pattern)):
        path = str(folder.relative_to(database.home))
        used, measured = known.pop(path, (0, 0))
        with contextlib.suppress(OSError):
            changed = folder.lstat().st_mtime
            if every or (changed > used and now - measured > _MEASURE_EVERY):
                values = (path, size_of(folder), changed, now)
                database.execute("INSERT OR REPLACE INTO folders VALUES (?,?,?,?)", *values)
    for path in known:
        database.execute("DELETE FROM folders WHERE path = ?", path)
