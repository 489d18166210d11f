"""Says why each run or job that has not started is waiting."""

from functools import cache

from msgspec import Struct

from hotlap.server.scheduling.scheduler import Scheduler
from hotlap.store.database import Database
from hotlap.store.server.attempts import Attempts
from hotlap.store.server.waiting import waiting_jobs, waiting_runs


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
    found, why_waiting, settled = [], cache(scheduler.why_waiting), scheduler.settled
    for run in waiting_runs(database, only):
        reason = f'waiting for the concurrency group "{run.group}"'
        if needs_approval := run.group is None:
            reason = "waiting for approval, since it comes from a fork"
        found.append(Waiting(run.id, None, run.workflow, (), run.since, reason, needs_approval))
    for job in waiting_jobs(database, only):
        if needs_approval := job.state == "approval":
            reason = f'waiting for approval of the environment "{job.environment}"'
        elif job.state == "placed":
            reason = f"{attempts.waits.get(job.attempt, 'starting')} on {job.worker}"
        elif job.since > settled:  # The scheduler has not tried it yet, and may well have room.
            reason = "starting"
        else:
            reason = why_waiting(job.runs_on)
        about = (job.run, job.number, job.name, job.runs_on.names)
        found.append(Waiting(*about, job.since, reason, needs_approval))
    return sorted(found, key=lambda one: one.since)
