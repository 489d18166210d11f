"""What the server has in hand, for its pages and metrics."""

from typing import NamedTuple

import msgspec

from hotlap.devices.leases.queue import LeaseTicket
from hotlap.store.database import Database

_LOAD = """
    SELECT (SELECT count(*) FROM runs WHERE conclusion IS NULL),
        (SELECT count(*) FROM attempts WHERE outcome IS NULL),
        (SELECT count(*) FROM deliveries WHERE payload IS NOT NULL),
        (SELECT count(*) FROM statuses WHERE changed IS NOT NULL),
        count(*), min(since) FROM queue WHERE state = 'waiting'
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


def placed_jobs(database: Database) -> list[PlacedJob]:
    rows = database.rows(
        "SELECT worker, attempts.run, job, coalesce(name, ''), attempts.started, claim "
        "FROM attempts LEFT JOIN jobs ON jobs.run = attempts.run AND jobs.number = job "
        "WHERE outcome IS NULL ORDER BY worker, attempts.id"
    )
    return [
        PlacedJob(worker, run, job, name, started, msgspec.json.decode(claim, type=LeaseTicket))
        for worker, run, job, name, started, claim in rows
    ]


def read_load(database: Database) -> ServerLoad:
    return ServerLoad(*database.rows(_LOAD)[0])
