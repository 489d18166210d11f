"""Keeps the state folder under its size cap."""

import json
import shutil
import time
from collections.abc import Collection
from pathlib import Path

from msgspec import Struct, field

from hotlap.store.database import Database
from hotlap.store.files.artifacts import KNOWN_ID, delete_artifact
from hotlap.store.files.blobs import blobs_of
from hotlap.store.files.caches import delete_cache
from hotlap.store.files.folders import drop_expired_layers, drop_folder, measure_folders
from hotlap.store.files.layout import run_folder, run_prefix
from hotlap.store.files.saved_jobs import drop_saved_job, measure_saved_jobs
from hotlap.store.records import REMOTE_SUFFIX

_HOUR = 60 * 60
_BYTES_PER_POINT = 25
_OLDEST_FIRST = """
    SELECT 'run' AS kind, id, finished AS used,
        bytes + (SELECT total(size) FROM artifacts WHERE run = runs.id) AS size
    FROM runs WHERE process IS NULL AND id NOT IN (  -- Its forge has a day to hear of it.
        SELECT run FROM statuses JOIN status_results USING (repository, sha, context)
        WHERE changed > strftime('%s', 'now', '-1 day') + 0)
    UNION ALL SELECT 'report', id, created, size FROM reports
    WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id = run AND process IS NOT NULL)
    AND NOT EXISTS (SELECT 1 FROM json_each(?2) WHERE value = run)
    UNION ALL SELECT 'cache', id, used, size FROM caches
    UNION ALL SELECT 'folder', path, used, size FROM folders WHERE path NOT LIKE 'mirrors/%'
    -- Another process may be reading an action or a large file outside any job.
    AND (path LIKE 'downloads/%' OR path LIKE 'layers/%' OR (SELECT count(*) FROM processes) <= ?1)
    ORDER BY used
"""
_IDLE_MIRRORS = """
    SELECT path, size FROM folders WHERE path LIKE 'mirrors/%'
    AND (SELECT count(*) FROM processes) <= ? ORDER BY used
"""


class CleanupTotals(Struct):
    runs: int = 0
    caches: int = 0
    folders: int = 0
    artifacts: int = 0
    saved_jobs: int = field(default=0, name="remains")
    freed_bytes: int = 0
    kept_bytes: int = 0

    def free(self, size: float) -> None:
        self.kept_bytes -= int(size)
        self.freed_bytes += int(size)

    def fits(self, cap: int) -> bool:
        """A cap of 0 is for dropping everything, whatever its size."""
        return bool(cap) and self.kept_bytes <= cap


def collect(
    database: Database,
    max_bytes: int,
    spare: Collection[int] = (),
    mirrors: Collection[Path] = (),
    measure_seconds: float = _HOUR,
) -> CleanupTotals:
    """Drops what has expired, saved jobs, then what was used longest ago, and mirrors last.

    A process that runs jobs spares its own runs, or 0, and the `mirrors` that it must keep.
    """
    done = CleanupTotals()
    done.folders = drop_expired_layers(database)
    measure_folders(database, measure_seconds if spare else 0)
    measure_saved_jobs(database)
    query = f"SELECT run, {KNOWN_ID}, size FROM artifacts WHERE expires < ?"
    for run, artifact, size in database.rows(query, time.time()):
        delete_artifact(database, run, artifact)
        done.artifacts += 1
        done.freed_bytes += size
    done.kept_bytes = stored_bytes(database)
    if not done.fits(max_bytes):
        _drop_saved_jobs(database, done, max_bytes, spare)
        thinned = _drop_oldest(database, done, max_bytes, spare)
        _drop_git_objects(database, done, max_bytes, thinned, mirrors, is_working=bool(spare))
    return done


def stored_bytes(database: Database) -> int:
    """Benchmark history counts, but is never dropped: nothing could measure it again."""
    totals = (
        "SELECT (SELECT total(bytes) FROM runs) + (SELECT total(size) FROM artifacts)"
        " + (SELECT total(size) FROM caches) + (SELECT total(size) FROM folders)"
        " + (SELECT total(size) FROM remains) + (SELECT total(size) FROM reports)"
        " + (SELECT total(length(body)) FROM sweeps) + (SELECT total(length(body)) FROM digests)"
        " + (SELECT count(*) * ? FROM points)"
    )
    return int(database.value(totals, _BYTES_PER_POINT))


def _drop_oldest(
    database: Database, done: CleanupTotals, cap: int, spare: Collection[int]
) -> set[str]:
    """Gives the identities of the repositories that have lost a run."""
    thinned, retired_bytes = set(), 0
    for kind, number, used, size in database.rows(_OLDEST_FIRST, bool(spare), json.dumps([*spare])):
        if cap and done.kept_bytes - retired_bytes <= cap:
            break
        if kind == "cache":
            if not delete_cache(database, number, unless_used_after=used):
                continue
            done.caches += 1
        elif kind == "report":
            database.execute("DELETE FROM reports WHERE id = ?", number)
        elif kind == "folder":
            if not drop_folder(database, number):
                # It goes when its jobs have ended, so newer runs need not make room for it.
                retired_bytes += size if number.startswith("downloads/") else 0
                continue
            done.folders += 1
        elif number not in spare:
            thinned.update(delete_run(database, number))
            done.runs += 1
        else:
            continue
        done.free(size)
    return thinned


def delete_run(database: Database, run: int) -> list[str]:
    """Gives its repository's identity, unless another process has deleted it first."""
    identities = database.column("DELETE FROM runs WHERE id = ? RETURNING identity", run)
    blobs_of(database.home).delete_all(run_prefix(run))
    shutil.rmtree(run_folder(database.home, run), ignore_errors=True)  # what is no blob
    return identities


def _drop_git_objects(
    database: Database,
    done: CleanupTotals,
    cap: int,
    thinned: set[str],
    spare: Collection[Path],
    *,
    is_working: bool,
) -> None:
    from hotlap.store.files.mirrors import needed_mirrors, prune_sent_objects

    needed = {*spare, *needed_mirrors(database)}
    for path, size in database.rows(_IDLE_MIRRORS, is_working):
        folder = database.home / path
        # A server may be receiving a working tree in it, or a worker a commit.
        is_new = is_working and time.time() - folder.stat().st_mtime < _HOUR
        if not (done.fits(cap) or is_new or folder in needed) and drop_folder(database, path):
            done.folders += 1
            done.free(size)
    for identity in thinned:
        if identity.endswith(REMOTE_SUFFIX):
            done.free(prune_sent_objects(database, identity))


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
        done.free(size)
