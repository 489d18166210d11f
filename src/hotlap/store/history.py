"""Reads runs back."""

import json
from collections import defaultdict
from typing import Any

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.store.database import Database
from hotlap.store.records import RunRecord


def list_runs(database: Database, limit: int, identity: str | None = None) -> list[RunRecord]:
    query = "SELECT * FROM runs WHERE ?1 IS NULL OR identity = ?1 ORDER BY id DESC LIMIT ?2"
    return database.records(RunRecord, query, identity, limit)


def find_run(database: Database, name: str, identity: str) -> int:
    """`name` is a number or "last", which prefers the repository that the user is in."""
    if name == "last":
        newest = list_runs(database, 1, identity) or list_runs(database, 1)
        if not newest:
            raise HotlapError("there are no runs yet; start one with `hotlap run`")
        return newest[0].id
    found = database.value("SELECT id FROM runs WHERE id = ?", name.removeprefix("#"))
    if found is None:
        raise HotlapError(f'there is no run "{name}"; give a number from `hotlap runs`, or "last"')
    return int(found)


def identity_of(database: Database, run: int) -> str | None:
    identity: str | None = database.value("SELECT identity FROM runs WHERE id = ?", run)
    return identity


def commit_of(database: Database, run: int) -> str | None:
    sha: str | None = database.value("SELECT sha FROM runs WHERE id = ?", run)
    return sha


def inputs_of(database: Database, run: int) -> dict[str, str]:
    return dict(json.loads(database.value("SELECT given_inputs FROM runs WHERE id = ?", run)))


def cancellation_of(database: Database, run: int) -> tuple[int, str]:
    """How often it was asked to stop, and who did that from the server."""
    (row,) = database.rows("SELECT cancel_requested, cancelled_by FROM runs WHERE id = ?", run)
    return row[0], row[1]


def has_job(database: Database, run: int, job: int) -> bool:
    return bool(database.value("SELECT 1 FROM jobs WHERE run = ? AND number = ?", run, job))


def job_name(database: Database, run: int, job: int) -> str:
    return str(database.value("SELECT name FROM jobs WHERE run = ? AND number = ?", run, job))


def job_started(database: Database, run: int, job: int) -> float | None:
    query = "SELECT started FROM jobs WHERE run = ? AND number = ?"
    started: float | None = database.value(query, run, job)
    return started


def list_run_attempts(database: Database, run: int) -> list[RunRecord]:
    """The run, with those that it repeats and those that repeat it. The oldest is first."""
    query = (
        "WITH first AS (SELECT coalesce(first_attempt, id) AS id FROM runs WHERE id = ?) "
        "SELECT * FROM runs WHERE id IN first OR first_attempt IN first ORDER BY id"
    )
    return database.records(RunRecord, query, run)


def read_run(database: Database, run: int) -> RunRecord:
    def rows(table: str, order: str) -> list[dict[str, Any]]:
        query = f"SELECT * FROM {table} WHERE run = ? ORDER BY {order}"
        return [dict(row) for row in database.rows(query, run)]

    annotations, steps, notes = defaultdict(list), defaultdict(list), defaultdict(list)
    for row in rows("annotations", "rowid"):
        annotations[row["job"], row["step"]].append(json.loads(row["body"]))
    for row in rows("steps", "job, number"):
        steps[row["job"]].append(row | {"annotations": annotations[row["job"], row["number"]]})
    for row in rows("notes", "rowid"):
        notes[row["job"]].append(row["text"])
    writes = defaultdict(list)
    for row in rows("api_writes", "rowid"):
        writes[row["job"]].append(json.loads(row["body"]))
    jobs = [
        row
        | {"api_writes": writes[row["number"]]}
        | {column: json.loads(row[column]) for column in ("matrix", "outputs", "needs", "devices")}
        | {"steps": steps[row["number"]], "notes": notes[row["number"]]}
        for row in rows("jobs", "number")
    ]
    (record,) = database.rows("SELECT * FROM runs WHERE id = ?", run)
    changes = [row["text"] for row in rows("local_changes", "rowid")]
    return msgspec.convert(
        dict(record) | {"jobs": jobs, "changes": changes}, RunRecord, strict=False
    )
