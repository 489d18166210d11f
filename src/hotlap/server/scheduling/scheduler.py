"""Matches waiting jobs to workers, and reserves their room there before they are sent.

Jobs go by priority, then oldest first, and smaller ones fill the gaps. One that has been overtaken
PATIENCE times goes before all others. For it, and for one of a higher priority, what it needs is
reserved on one worker. The rest of that worker stays in use.
"""

import math
import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from msgspec import Struct

from hotlap.common.tasks import Wakeup
from hotlap.devices.leases.queue import PATIENCE, LeaseTicket, Need
from hotlap.engine.messages import JobEnded
from hotlap.engine.spec import RunsOn
from hotlap.server.scheduling.obstacles import why_blocked
from hotlap.server.scheduling.pools import WorkerPool
from hotlap.server.scheduling.workers import ConnectedWorkers
from hotlap.store.database import Database
from hotlap.store.server.activity import waiting_jobs, waiting_runs
from hotlap.store.server.attempts import Attempt, Attempts
from hotlap.store.server.queue import JobQueue, QueuedJob
from hotlap.worker.capacity import WorkerCapacity

_RECHECK_SECONDS = 1


class Waiting(Struct, frozen=True):
    run: int
    job: int | None  # None for a whole run
    name: str
    labels: tuple[str, ...]
    since: float
    reason: str
    needs_approval: bool = False


class _Candidate(NamedTuple):
    entry: QueuedJob
    needs: dict[str, Need]  # on each worker that fits it

    @property
    def urgency(self) -> float:
        if self.entry.overtaken >= PATIENCE:
            return math.inf
        return max(need.priority for need in self.needs.values())


class Scheduler:
    def __init__(
        self, database: Database, queue: JobQueue, attempts: Attempts, unmatched_timeout: float
    ) -> None:
        self._connected = ConnectedWorkers()
        self._settled = 0.0  # when it last found that no job could move
        self.pools: list[WorkerPool] = []
        self._paused_for = ""
        self.on_start: Callable[[Attempt], None] = lambda _: None
        self._database = database
        self._queue = queue
        self._attempts = attempts
        self._unmatched_timeout = unmatched_timeout
        self._unmatched_since: dict[bytes, float] = {}
        self._reserving_on: dict[int, str] = {}  # the worker, by entry
        self._changed = Wakeup()
        queue.on_change = self._changed.set

    @property
    def workers(self) -> dict[str, WorkerCapacity]:
        return self._connected.by_name

    def update(self, worker: WorkerCapacity) -> None:
        if self._connected.update(worker):
            self._changed.set()

    def withdraw(self, worker: str) -> None:
        self._connected.withdraw(worker)
        self._changed.set()

    def pause(self, reason: str) -> None:
        """No job starts, until it is called without a reason."""
        self._paused_for = reason
        self._changed.set()

    async def serve(self) -> None:
        while True:
            while await self._database.call(self.move_one):
                pass
            await self._changed.wait(_RECHECK_SECONDS if self._unmatched_since else None)

    def waiting(self, only: int | None = None) -> list[Waiting]:
        """Runs and jobs that have not started, oldest first, each with the reason."""
        found, why_waiting, settled = [], cache(self.why_waiting), self._settled
        for run in waiting_runs(self._database, only):
            reason = f'waiting for the concurrency group "{run.group}"'
            if needs_approval := run.group is None:
                reason = "waiting for approval, since it comes from a fork"
            found.append(Waiting(run.id, None, run.workflow, (), run.since, reason, needs_approval))
        for job in waiting_jobs(self._database, only):
            if needs_approval := job.state == "approval":
                reason = f'waiting for approval of the environment "{job.environment}"'
            elif job.state == "placed":
                reason = f"{self._attempts.waits.get(job.attempt, 'starting')} on {job.worker}"
            elif self._paused_for:
                reason = f"waiting, since {self._paused_for}"
            elif job.since > settled:  # It has not been tried yet, and there may well be room.
                reason = "starting"
            else:
                reason = why_waiting(job.runs_on, job.seconds)
            about = (job.run, job.number, job.name, job.runs_on.names)
            found.append(Waiting(*about, job.since, reason, needs_approval))
        return sorted(found, key=lambda one: one.since)

    def keeper_of(self, run: int, job: int) -> str:
        """The worker that keeps the failed job, if one does."""
        return next((name for name, one in self.workers.items() if (run, job) in one.kept), "")

    def waiting_for_pools(self) -> list[tuple[QueuedJob, int]]:
        """The kinds of waiting job that no standing worker fits, each with its number."""
        if self._paused_for:
            return []
        while self.move_one():  # or a worker that has just joined would be asked for again
            pass
        return [
            (job, count)
            for job, count in self._queue.waiting()
            if all(self.workers[name].pool for name in self._needs_of(job))
        ]

    def why_waiting(self, runs_on: RunsOn, seconds: float = 0) -> str:
        workers, needs = self.workers, self._connected.needs(runs_on, seconds)
        needs = {name: need for name, need in needs.items() if name in workers}
        pool = next((one for one in self.pools if not one.why_unfit(runs_on, seconds)), None)
        if pool and all(workers[name].pool for name in needs):
            return f"waiting for a worker of the pool {pool.status.name}: {pool.status.reason}"
        if not needs:
            return self._why_unmatched(runs_on, seconds)
        return why_blocked(self._database, needs, workers)

    def move_one(self) -> bool:
        """Starts a job, or gives one up. False if none can move."""
        if self._paused_for:
            return False
        heads = [_Candidate(one, self._needs_of(one)) for one in self._queue.heads()]
        unmatched = [one.entry for one in heads if not one.needs]
        self._unmatched_since = {
            one.labels: self._unmatched_since.get(one.labels, time.time()) for one in unmatched
        }
        waiting = {one.entry.id for one in heads}
        self._reserving_on = {k: name for k, name in self._reserving_on.items() if k in waiting}
        candidates = [one for one in heads if one.needs]
        if self._start_one(candidates) or any(map(self._give_up, unmatched)):
            return True
        self._settled = time.time()
        return False

    def _needs_of(self, entry: QueuedJob) -> dict[str, Need]:
        """A job that resumes waits for the worker that keeps it, while one does."""
        self._connected.learn(entry.runs_on)
        needs = self._connected.needs(entry.runs_on, entry.seconds)
        keeper = self.keeper_of(*entry.resumes) if entry.resumes else ""
        return {keeper: needs[keeper]} if keeper in needs else needs

    def _start_one(self, candidates: list[_Candidate]) -> bool:
        claims = self._attempts.claims() if candidates else {}
        blocked: list[_Candidate] = []
        for one in sorted(candidates, key=lambda one: -one.urgency):
            while blocked and (blocked[0].urgency > one.urgency or one.urgency == math.inf):
                self._reserve_for(blocked.pop(0), claims)
            kind = one.entry.runs_on
            for name in sorted(one.needs, key=lambda name: self._load(name, claims)):
                if claim := self._connected.claim(
                    name, kind, one.needs[name], claims.get(name, [])
                ):
                    rivals = [other.entry for other in candidates if name in other.needs]
                    self._place(one.entry, name, claim, rivals)
                    return True
            blocked.append(one)
        return False

    def _reserve_for(self, job: _Candidate, claims: dict[str, list[LeaseTicket]]) -> None:
        """It keeps to one worker, or what it had reserved would go to others at each change."""
        chosen = self._reserving_on.get(job.entry.id)
        names = sorted(job.needs, key=lambda name: (name != chosen, self._load(name, claims)))
        # Only where it would have room once the jobs there had ended.
        if not (name := next((n for n in names if self.workers[n].claim(job.needs[n], [])), "")):
            return
        self._reserving_on[job.entry.id] = name
        held = claims.setdefault(name, [])
        held.append(self.workers[name].reserve(job.needs[name], held))

    def _load(self, name: str, claims: dict[str, list[LeaseTicket]]) -> float:
        return len(claims.get(name, ())) / self.workers[name].slots

    def _place(
        self, entry: QueuedJob, worker: str, claim: LeaseTicket, rivals: list[QueuedJob]
    ) -> None:
        with self._database.transaction():
            self._queue.place(entry, overtaken=[one for one in rivals if one.id < entry.id])
            attempt = self._attempts.begin(entry.run, entry.job, worker, claim)
        self.on_start(attempt)

    def _give_up(self, entry: QueuedJob) -> bool:
        """A fleet may yet get a worker that fits. One machine stays as it is."""
        is_alone = any(worker.is_alone for worker in self.workers.values())
        since = max(entry.since, self._unmatched_since[entry.labels])
        if not is_alone and time.time() - since < self._unmatched_timeout:
            return False
        with self._database.transaction():
            reason = self.why_waiting(entry.runs_on, entry.seconds)
            self._queue.end(entry.run, JobEnded(entry.job, "unavailable", reason=reason))
        return True

    def _why_unmatched(self, runs_on: RunsOn, seconds: float) -> str:
        workers = list(self.workers.values())
        if workers and workers[0].is_alone:
            return workers[0].fit(runs_on).unavailable
        causes = [
            *(
                f"the pool {one.status.name}: {one.why_unfit(runs_on, seconds)}"
                for one in self.pools
            ),
            *(
                f"{one.name}: {one.fit(runs_on).unavailable or 'it ends too soon'}"
                for one in workers[:3]
            ),
        ]
        detail = "; ".join(causes) or "none is connected"
        return f"no worker fits {', '.join(runs_on.names)} ({detail})"
