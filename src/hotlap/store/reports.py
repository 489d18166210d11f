"""Where each report came from, and the files in which a run has its reports and frozen history."""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.config import state_home
from hotlap.store.baselines import scope_of
from hotlap.store.database import Database
from hotlap.store.files.layout import run_folder

ReportTable = Literal["test_reports", "sizes", "sweeps"]


class ReportOrigin(Struct, frozen=True):
    """It decides whose history a report may change."""

    identity: str
    scope: str  # `BASELINE`, or else the ref
    ref: str
    sha: str  # empty if no commit has the code that ran
    run: int | None = None
    job: int | None = None
    source: str = ""  # the same for the same job of another run


@contextmanager
def local_history() -> Iterator[Database]:
    """For a command that runs outside any job."""
    try:
        with closing(Database(state_home())) as database:
            yield database
    except sqlite3.DatabaseError as error:
        raise HotlapError(f"cannot use the history in {state_home()}: {error}") from None


def origin_of(database: Database, run: int, job: int | None = None) -> ReportOrigin:
    query = "SELECT identity, ref, sha, path FROM runs WHERE id = ?"
    identity, ref, sha, path = database.rows(query, run)[0]
    name = database.value("SELECT name || matrix FROM jobs WHERE run = ? AND number = ?", run, job)
    return ReportOrigin(identity, scope_of(database, run), ref, sha, run, job, f"{path} {name}")


def inputs_of(database: Database, run: int) -> str:
    return str(database.value("SELECT inputs FROM runs WHERE id = ?", run))


def has_any(database: Database, table: ReportTable) -> bool:
    return bool(database.value(f"SELECT 1 FROM {table} LIMIT 1"))


def has_reports(database: Database, run: int) -> bool:
    return bool(database.value("SELECT 1 FROM reports WHERE run = ?", run))


def add_report(database: Database, origin: ReportOrigin, size: int) -> int:
    """Enters a report, which counts as `size` bytes towards the cap. Gives its id."""
    insert = (
        "INSERT INTO reports (identity, scope, ref, sha, run, job, source, created, size) "
        "VALUES (?,?,?,?,?,?,?,?,?) RETURNING id"
    )
    where = (origin.identity, origin.scope, origin.ref, origin.sha)
    who = (origin.run, origin.job, origin.source)
    return int(database.value(insert, *where, *who, time.time(), size))


def environment_file(home: Path, run: int, job: int) -> Path:
    return run_folder(home, run) / f"environment-{job}.json"


def add_environment(database: Database, run: int, job: int, report: bytes) -> None:
    file = environment_file(database.home, run, job)
    unfinished = file.with_suffix(".part")
    unfinished.write_bytes(report)
    unfinished.replace(file)


def inputs_folder(home: Path, run: int) -> Path:
    """Holds a file for each kind of report that has a history. It exists once it is frozen."""
    return run_folder(home, run) / "inputs"


def freeze_inputs(folder: Path, inputs: Mapping[str, bytes | None]) -> None:
    """Once, so that all jobs see the same: if another process was first, its inputs stand."""
    unfinished = folder.with_suffix(f".{os.getpid()}")
    unfinished.mkdir(exist_ok=True)
    for kind, content in inputs.items():
        if content:
            (unfinished / kind).write_bytes(content)
    try:
        unfinished.rename(folder)
    except OSError:
        shutil.rmtree(unfinished)
        if not folder.is_dir():
            raise
