"""Which jobs have used the devices, and how long jobs have waited."""

import json
import time
from typing import NamedTuple

import msgspec
from msgspec import Struct

from hotlap.events import DeviceUse
from hotlap.store.database import Database
from hotlap.store.search import Only, visible_runs

_DAY = 24 * 60 * 60
_BY_WORKFLOW = """
    SELECT repository, workflow, count(DISTINCT run) AS runs, count(*) AS jobs,
        total(took * json_array_length(devices)) / 3600 AS device_hours,
        total(took) / 3600 AS job_hours, total(waited) / 3600 AS waiting_hours,
        coalesce(max(waited), 0) AS longest_wait
    FROM (
        SELECT repository, workflow, run, devices, max(0, jobs.started - queued) AS waited,
            coalesce(jobs.finished, ?) - jobs.started AS took
        FROM runs JOIN jobs ON run = runs.id
        WHERE runs.started > ? AND jobs.started AND kept_from IS NULL AND {}
    ) GROUP BY repository, workflow ORDER BY device_hours DESC, job_hours DESC
"""
_ON_DEVICES = """
    SELECT (
        SELECT worker FROM attempts WHERE run = jobs.run AND job = jobs.number ORDER BY id DESC
    ), run, number, name, started, finished, devices
    FROM jobs INDEXED BY jobs_with_devices
    WHERE devices != '[]' AND {} AND started AND kept_from IS NULL
"""

_ON_WORKERS = """
    SELECT worker, jobs.run, jobs.number, name, jobs.started, jobs.finished, devices
    FROM attempts JOIN jobs ON jobs.run = attempts.run AND jobs.number = job
    WHERE worker IN (SELECT value FROM json_each(?)) AND outcome IS NOT 'lost' AND devices != '[]'
    AND jobs.started AND (attempts.finished IS NULL OR attempts.finished > ?) ORDER BY attempts.id
"""


class WorkflowUsage(Struct, frozen=True):
    repository: str
    workflow: str
    runs: int
    jobs: int
    device_hours: float
    job_hours: float
    waiting_hours: float  # from when each job's `needs` were met until it started
    longest_wait: float  # seconds


class DeviceJob(NamedTuple):
    worker: str | None  # None for a job that the server did not place
    run: int
    job: int
    name: str
    started: float
    finished: float | None
    devices: list[DeviceUse]


def usage_by_workflow(database: Database, days: float, only: Only = ()) -> list[WorkflowUsage]:
    """Of the runs that started in the last days."""
    condition, values = visible_runs(only)
    times = (now := time.time(), now - days * _DAY)
    return database.records(WorkflowUsage, _BY_WORKFLOW.format(condition), *times, *values)


def jobs_on_devices(database: Database, since: float, workers: list[str] | None) -> list[DeviceJob]:
    """Those that are running, or have ended since then. Without `workers`, local runs' too."""
    if workers is None:
        ended, running = map(_ON_DEVICES.format, ("finished > ?", "finished IS NULL"))
        rows = database.rows(f"{ended} UNION ALL {running}", since)
    else:
        rows = database.rows(_ON_WORKERS, json.dumps(workers), since)
    return [
        DeviceJob._make((*row[:-1], msgspec.json.decode(row[-1], type=list[DeviceUse])))
        for row in rows
    ]
