"""Writes a run's events to the database and to its logs, as they happen."""

import errno
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from hotlap import events
from hotlap.planning.plan import RunPlan
from hotlap.store.api_writes import copy_api_writes
from hotlap.store.database import Database, is_out_of_space
from hotlap.store.files.artifacts import copy_artifacts
from hotlap.store.files.layout import local_plan_file, run_folder, snapshot_size
from hotlap.store.files.logs import JobLog, LogWriter, record_log_size
from hotlap.store.last_run import remember_run
from hotlap.store.numbering import next_number

_BYTES_PER_ROW = 150


def create_planned_run(
    database: Database, process: str, plan: RunPlan
) -> tuple[int, dict[str, str]]:
    """The new run's id, and its part of the `github` context."""
    identity, path = plan.source.identity, plan.workflow.path
    run, number = create_run(database, process, identity, path, plan.github)
    if inputs := plan.describe_inputs():
        database.execute("UPDATE runs SET inputs = ? WHERE id = ?", inputs, run)
    return run, {"run_id": str(run), "run_number": str(number)}


def create_run(
    database: Database, process: str, identity: str, path: str, github: Mapping[str, Any]
) -> tuple[int, int]:
    """The new run's id, and its number among the runs of its workflow."""
    with database.transaction():
        number = next_number(database, identity, path)
        run = database.value(
            "INSERT INTO runs (identity, path, number, process, started, "
            "repository, workflow, event, ref, sha) VALUES (?,?,?,?,?,?,?,?,?,?) RETURNING id",
            *(identity, path, number, process, time.time()),
            *(github[key] for key in ("repository", "workflow", "event_name", "ref", "sha")),
        )
        remember_run(database.home, run)
    run_folder(database.home, run).mkdir(parents=True, exist_ok=True)
    return run, number


def close_run(database: Database, run: int, conclusion: events.Conclusion, reason: str) -> None:
    """Whatever was still going in the run ends with it."""
    now = time.time()
    folder = run_folder(database.home, run)
    files = (*folder.glob("*.log"), *folder.glob("inputs/*"), local_plan_file(database.home, run))
    size = sum(file.stat().st_size for file in files if file.exists())
    size += snapshot_size(database.home, run)
    unfinished = "WHERE run = ?3 AND conclusion IS NULL"
    with database.transaction():
        for table, also in (("steps", ", outcome = ?1"), ("jobs", "")):
            update = f"UPDATE {table} SET conclusion = ?1, finished = ?2{also} {unfinished}"
            database.execute(update, conclusion, now, run)
        database.execute(
            "UPDATE runs SET conclusion = ?1, reason = ?2, finished = ?3, process = NULL, "
            "partial = EXISTS (SELECT 1 FROM jobs WHERE run = ?4 AND conclusion = 'unavailable'), "
            "bytes = ?5 + (SELECT total(?6 + length(summary)) FROM steps WHERE run = ?4) "
            "+ (SELECT total(?6 + length(outputs)) FROM jobs WHERE run = ?4) WHERE id = ?4",
            *(conclusion, reason, now, run, size, _BYTES_PER_ROW),
        )


@contextmanager
def _full_disk_as_os_error() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if not is_out_of_space(error):
            raise
        # As an OSError it fails the job, whose folder is then removed, which makes room.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None


class Recorder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._logs: dict[tuple[int, int], LogWriter] = {}

    def __call__(self, event: events.RunEvent) -> None:
        with _full_disk_as_os_error():
            self._record(event)

    def together(self, several: Iterable[events.RunEvent]) -> None:
        with _full_disk_as_os_error(), self._database.transaction():
            for event in several:
                self._record(event)

    def _record(self, event: events.RunEvent) -> None:
        match event:
            case events.StepEvent():
                self._step(event)
            case events.JobEvent():
                self._job(event)
            case events.RunStarted():
                self._database.execute(
                    "UPDATE runs SET title = ?, changed = ?, given_inputs = ?, is_uncommitted = ? "
                    "WHERE id = ?",
                    *(event.title, bool(event.changes), json.dumps(event.inputs)),
                    *(event.is_uncommitted, event.run),
                )
                for text in event.changes:
                    self._database.execute(
                        "INSERT INTO local_changes VALUES (?,?)", event.run, text
                    )
            case events.RunFinished():
                close_run(self._database, event.run, event.conclusion, event.reason)

    def _job(self, event: events.JobEvent) -> None:
        execute, key = self._database.execute, (event.run, event.job)
        where = "WHERE run = ? AND number = ?"
        match event:
            case events.JobQueued():
                insert = "INSERT INTO jobs (run, number, id, name, matrix, needs, queued)"
                about = (event.id, event.name, json.dumps(event.matrix), json.dumps(event.needs))
                execute(f"{insert} VALUES (?,?,?,?,?,?,?)", *key, *about, time.time())
            case events.JobWaiting():
                execute(f"UPDATE jobs SET waits_for = ? {where}", event.reason, *key)
            case events.JobStarted():
                self._logs[key] = JobLog(self._database.home, *key).writer()
                execute(f"UPDATE jobs SET started = ? {where}", time.time(), *key)
            case events.JobResumed():
                execute(f"UPDATE jobs SET resumed_at = ? {where}", event.step_name, *key)
                execute("UPDATE runs SET resumed = 1 WHERE id = ?", event.run)
                copy_artifacts(self._database, event.earlier, event.artifacts, *key)
                copy_api_writes(self._database, event.earlier, *key)
            case events.Uploaded():
                update = "UPDATE artifacts SET job = ?2 WHERE run = ?1 AND id = ?3"
                execute(update, *key, event.artifact)
            case events.DevicesUsed():
                devices = msgspec.json.encode(event.devices).decode()
                execute(f"UPDATE jobs SET devices = ? {where}", devices, *key)
            case events.Noted():
                execute("INSERT INTO notes VALUES (?,?,?)", *key, event.text)
            case events.JobFinished():
                if log := self._logs.pop(key, None):
                    log.close()
                record_log_size(self._database, *key)
                update = "UPDATE steps SET outcome = ?1, conclusion = ?1, finished = ?2"
                unfinished = "WHERE run = ? AND job = ? AND outcome IS NULL"
                execute(f"{update} {unfinished}", event.conclusion, time.time(), *key)
                columns = "conclusion = ?, reason = ?, tolerated = ?, outputs = ?"
                columns += ", finished = coalesce(finished, ?)"  # A kept job has its own times.
                outputs = json.dumps(event.outputs)
                values = (event.conclusion, event.reason, event.tolerated, outputs)
                execute(f"UPDATE jobs SET {columns} {where}", *values, time.time(), *key)

    def _step(self, event: events.StepEvent) -> None:
        execute, key = self._database.execute, (event.run, event.job, event.step)
        match event:
            case events.Output():
                self._logs[event.run, event.job].write(event.step, event.data)
            case events.StepStarted():
                insert = "INSERT INTO steps (run, job, number, name, started) VALUES (?,?,?,?,?)"
                execute(insert, *key, event.name, time.time())
            case events.Annotated():
                body = msgspec.json.encode(event.annotation).decode()
                execute("INSERT INTO annotations VALUES (?,?,?,?)", *key, body)
            case events.Summarised():
                where = "WHERE run = ? AND job = ? AND number = ?"
                execute(f"UPDATE steps SET summary = summary || ? {where}", event.markdown, *key)
            case events.StepFinished():
                execute(
                    "INSERT INTO steps (run, job, number, name, outcome, conclusion, finished) "
                    "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE "
                    "SET outcome = ?5, conclusion = ?6, finished = ?7, script = ?8",
                    *(*key, event.name, event.outcome, event.conclusion, time.time(), event.script),
                )
