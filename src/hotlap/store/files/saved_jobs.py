"""Saved jobs: a failed job's folder and checkpoint, kept with its run while there is room.

On disk, their table and their folders are named `remains`.
"""

import contextlib
import os
import time
from pathlib import Path

from hotlap.store.database import Database
from hotlap.store.files.layout import dropped_folder, run_folder, size_of


def saved_job_paths(home: Path, run: int, job: int) -> tuple[Path, Path]:
    """The job's checkpoint and its folder. The folder is away while a shell is open in it."""
    folder = run_folder(home, run)
    return folder / f"checkpoint-{job}.json", folder / f"remains-{job}"


def has_saved_job(home: Path, run: int, job: int) -> bool:
    return saved_job_paths(home, run, job)[0].exists()


def add_saved_job(database: Database, run: int, job: int) -> None:
    insert = "INSERT OR REPLACE INTO remains SELECT id, ?, NULL, ? FROM runs WHERE id = ?"
    database.execute(insert, job, time.time(), run)


def measure_saved_jobs(database: Database) -> None:
    """Also forgets those that have been resumed."""
    for run, job, size in database.rows("SELECT run, job, size FROM remains"):
        folder = saved_job_paths(database.home, run, job)[1]
        if size is None and folder.exists():
            update = "UPDATE remains SET size = ? WHERE run = ? AND job = ?"
            database.execute(update, size_of(folder), run, job)
        elif size is not None and not folder.exists():
            delete = "DELETE FROM remains WHERE run = ? AND job = ? AND size IS NOT NULL"
            database.execute(delete, run, job)


def drop_saved_job(database: Database, run: int, job: int) -> None:
    """Only moves the folder to `dropped`: to remove what a job wrote may take Docker."""
    checkpoint, folder = saved_job_paths(database.home, run, job)
    database.execute("DELETE FROM remains WHERE run = ? AND job = ?", run, job)
    checkpoint.unlink(missing_ok=True)
    dropped_folder(database.home).mkdir(exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        folder.rename(dropped_folder(database.home) / os.urandom(8).hex())
