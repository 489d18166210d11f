"""Says why each run or job that has not started is waiting."""

from functools import cache

import msgspec
from msgspec import Struct

from hotlap.engine.spec import RunsOn
from hotlap.server.scheduling.scheduler import Scheduler
from hotlap.store.database import Database
from hotlap.store.server.attempts import Attempts
from hotlap.store.server.journal import SERVER

_FORKS = """
    SELECT id, workflow, started FROM runs JOIN plans ON run = id
    WHERE process = ?2 AND needs_approval AND (?1 IS NULL OR id = ?1)
"""
_GROUPS = """
    SELECT run, workflow, started, turns.title FROM turns JOIN runs ON runs.id = run
    WHERE NOT held AND NOT revoked AND (?1 IS NULL OR run = ?1)
"""
_JOBS = """
    SELECT queue.run, queue.job, name, wish, since, state, environment, attempts.id, worker
    FROM queue JOIN jobs ON jobs.run = queue.run AND jobs.number = queue.job
    LEFT JOIN attempts ON attempts.run = queue.run AND attempts.job = queue.job AND outcome IS NULL
    WHERE jobs.started IS NULL AND (?1 IS NULL OR queue.run = ?1)
"""


class Waiting(Struct, frozen=True):
    run: int
    job: int | None  # None for a whole run
    name: str
    labels: tuple[str, ...]
    since: float
    reason: str
    needs_approval: bool = False


def list_waiting(
    database: Database, scheduler: Scheduler, attempts: Attempts, only: int | None
) -> list[Waiting]:
    from_fork = "waiting for approval, since it comes from a fork"
    found = [
        Waiting(run, None, name, (), since, from_fork, needs_approval=True)
        for run, name, since in database.rows(_FORKS, only, SERVER)
    ]
    found += [
        Waiting(run, None, name, (), since, f'waiting for the concurrency group "{group}"')
        for run, name, since, group in database.rows(_GROUPS, only)
    ]
    why_waiting = cache(scheduler.why_waiting)
    for run, job, name, wish, since, state, environment, attempt, worker in database.rows(
        _JOBS, only
    ):
        runs_on = msgspec.json.decode(wish, type=RunsOn)
        if state == "approval":
            reason = f'waiting for approval of the environment "{environment}"'
        elif state == "placed":
            reason = f"{attempts.waits.get(attempt, 'starting')} on {worker}"
        else:
            reason = why_waiting(runs_on)
        found.append(Waiting(run, job, name, runs_on.names, since, reason, state == "approval"))
    return sorted(found, key=lambda one: one.since)
