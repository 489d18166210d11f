"""The runs and jobs that wait on the server."""

from typing import NamedTuple

import msgspec

from hotlap.engine.spec import RunsOn
from hotlap.store.database import Database
from hotlap.store.processes import SERVER

_RUNS = """
    SELECT id, workflow, started, NULL FROM runs JOIN plans ON run = id
    WHERE process = ?2 AND needs_approval AND (?1 IS NULL OR id = ?1)
    UNION ALL SELECT run, workflow, started, tickets.title FROM tickets JOIN runs ON runs.id = run
    WHERE tickets.process IS NULL AND NOT held AND NOT revoked AND (?1 IS NULL OR run = ?1)
"""
_JOBS = """
    SELECT wish, queue.run, queue.job, name, since, state, environment, attempts.id, worker
    FROM queue JOIN jobs ON jobs.run = queue.run AND jobs.number = queue.job
    LEFT JOIN attempts ON attempts.run = queue.run AND attempts.job = queue.job AND outcome IS NULL
    WHERE jobs.started IS NULL AND (?1 IS NULL OR queue.run = ?1)
"""


class WaitingRun(NamedTuple):
    id: int
    workflow: str
    since: float
    group: str | None  # None if it waits for approval


class WaitingJob(NamedTuple):
    runs_on: RunsOn
    run: int
    number: int
    name: str
    since: float
    state: str
    environment: str
    attempt: int
    worker: str


def waiting_runs(database: Database, only: int | None) -> list[WaitingRun]:
    return [WaitingRun(*row) for row in database.rows(_RUNS, only, SERVER)]


def waiting_jobs(database: Database, of_run: int | None) -> list[WaitingJob]:
    rows = database.rows(_JOBS, of_run)
    return [WaitingJob(msgspec.json.decode(row[0], type=RunsOn), *row[1:]) for row in rows]
