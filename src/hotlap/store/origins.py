"""Where a report came from, which decides whose history it may change."""

import time
from typing import Literal

from msgspec import Struct

from hotlap.store.baselines import scope_of
from hotlap.store.database import Database

ReportTable = Literal["test_reports", "sizes", "sweeps"]


class Origin(Struct, frozen=True):
    identity: str
    scope: str  # `BASELINE`, or else the ref
    ref: str
    sha: str  # empty if no commit has the code that ran
    run: int | None = None
    job: int | None = None
    source: str = ""  # the same for the same job of another run


def origin_of(database: Database, run: int, job: int | None = None) -> Origin:
    query = "SELECT identity, ref, sha, path FROM runs WHERE id = ?"
    identity, ref, sha, path = database.rows(query, run)[0]
    name = database.value("SELECT name || matrix FROM jobs WHERE run = ? AND number = ?", run, job)
    return Origin(identity, scope_of(database, run), ref, sha, run, job, f"{path} {name}")


def has_any(database: Database, table: ReportTable) -> bool:
    return bool(database.value(f"SELECT 1 FROM {table} LIMIT 1"))


def has_reports(database: Database, run: int) -> bool:
    return bool(database.value("SELECT 1 FROM reports WHERE run = ?", run))


def add_report(database: Database, origin: Origin, size: int) -> int:
    """Enters a report, which counts as `size` bytes towards the cap. Gives its id."""
    insert = (
        "INSERT INTO reports (identity, scope, ref, sha, run, job, source, created, size) "
        "VALUES (?,?,?,?,?,?,?,?,?) RETURNING id"
    )
    where = (origin.identity, origin.scope, origin.ref, origin.sha)
    who = (origin.run, origin.job, origin.source)
    return int(database.value(insert, *where, *who, time.time(), size))
