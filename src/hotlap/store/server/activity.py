"""What the server has in hand and what waits, for its pages and metrics."""

import json
from collections.abc import Sequence
from sqlite3 import Row
from typing import NamedTuple

import msgspec

from hotlap.devices.leases.queue import LeaseTicket
from hotlap.engine.spec import RunsOn
from hotlap.store.database import Database
from hotlap.store.processes import SERVER
from hotlap.store.server.attempts import read_claim
from hotlap.store.server.queue import seconds_of

_LOAD = """
    SELECT (SELECT count(*) FROM runs WHERE conclusion IS NULL),
        (SELECT count(*) FROM attempts WHERE outcome IS NULL),
        (SELECT count(*) FROM deliveries WHERE payload IS NOT NULL),
        (SELECT count(*) FROM statuses WHERE changed IS NOT NULL),
        count(*), min(since) FROM queue WHERE state = 'waiting'
"""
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
_LOCAL_WAITS = """
    SELECT run, jobs.number, name, coalesce(queued, runs.started), waits_for
    FROM runs JOIN jobs ON run = runs.id
    WHERE process IS NOT NULL AND process != ?2 AND (?1 IS NULL OR run = ?1)
    AND jobs.started IS NULL AND jobs.conclusion IS NULL AND waits_for != ''
    UNION ALL SELECT DISTINCT run, NULL, workflow, started, 'waiting for its concurrency group'
    FROM tickets JOIN runs ON runs.id = run
    WHERE tickets.process IS NOT NULL AND NOT held AND NOT revoked AND (?1 IS NULL OR run = ?1)
"""


class ServerLoad(NamedTuple):
    runs_in_progress: int
    jobs_running: int
    deliveries_pending: int
    statuses_unsent: int
    jobs_waiting: int
    waiting_since: float | None  # of the job that has waited longest


class PlacedJob(NamedTuple):
    worker: str
    run: int
    job: int
    name: str
    started: float
    claim: LeaseTicket


def placed_jobs(database: Database, workers: Sequence[str]) -> list[PlacedJob]:
    rows = database.rows(
        "SELECT worker, attempts.run, job, coalesce(name, ''), attempts.started, claim "
        "FROM attempts LEFT JOIN jobs ON jobs.run = attempts.run AND jobs.number = job "
        "WHERE outcome IS NULL AND worker IN (SELECT value FROM json_each(?)) "
        "ORDER BY worker, attempts.id",
        json.dumps(workers),
    )
    return [
        PlacedJob(worker, run, job, name, started, read_claim(claim))
        for worker, run, job, name, started, claim in rows
    ]


def read_load(database: Database) -> ServerLoad:
    return ServerLoad(*database.rows(_LOAD)[0])


class WaitingRun(NamedTuple):
    id: int
    workflow: str
    since: float
    group: str | None  # None if it waits for approval


class WaitingJob(NamedTuple):
    runs_on: RunsOn
    seconds: float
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
    return [
        WaitingJob(msgspec.json.decode(row[0], type=RunsOn), seconds_of(row[0]), *row[1:])
        for row in rows
    ]


def runs_awaiting_approval(database: Database) -> set[int]:
    forks = (run.id for run in waiting_runs(database, None) if run.group is None)
    return {*forks, *database.column("SELECT run FROM queue WHERE state = 'approval'")}


def local_waits(database: Database, of_run: int | None) -> list[Row]:
    """The run, job, name, start and reason of each wait in a run that is not the server's."""
    return database.rows(_LOCAL_WAITS, of_run, SERVER)
