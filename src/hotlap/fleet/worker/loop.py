"""A worker's main loop: takes attempts from its task queue until it is told to drain."""

import asyncio
import contextlib
import logging
from datetime import timedelta

from msgspec import structs
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

import hotlap
from hotlap.fleet.protocol import CheckInReply
from hotlap.fleet.temporal import TemporalConnection
from hotlap.fleet.worker.assignment import Assignment, WorkerParts
from hotlap.fleet.worker.link import ServerConnection
from hotlap.fleet.worker.membership import Membership
from hotlap.fleet.workflows import CARRY_OUT
from hotlap.store.server.attempts import KILL

_log = logging.getLogger(__name__)
_CAPACITY_SECONDS = 1
_MAX_ACTIVITIES = 10_000  # The server has reserved room for each that it sends.
_BEATS_PER_TIMEOUT = 5


class WorkerLoop:
    def __init__(
        self,
        worker: WorkerParts,
        server: ServerConnection,
        membership: Membership,
        connection: TemporalConnection,
    ) -> None:
        self._worker = worker
        self._server = server
        self._membership = membership
        self._connection = connection
        self._beat_seconds = membership.joined.temporal.heartbeat_timeout / _BEATS_PER_TIMEOUT
        self._jobs: dict[int, tuple[Assignment, asyncio.Task[None]]] = {}
        self._draining = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not self._jobs

    def drain(self) -> None:
        """The first call drains the worker, and the second kills its jobs."""
        if self._draining.is_set():
            self._worker.tell("Killing the jobs; they will run again elsewhere")
            self._drop_all()
        elif self._jobs:
            self._worker.tell("Draining: the jobs here finish first; a second signal kills them")
        self._draining.set()
        self._membership.ask_for_no_more()

    async def serve(self) -> None:
        tasks = [
            asyncio.create_task(self._connection.serve(self._temporal_worker)),
            asyncio.create_task(self._membership.serve(self._running, self._obey)),
            asyncio.create_task(self._keep_capacity_current()),
            asyncio.create_task(self._wait_until_drained()),
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            self._draining.set()
            self._drop_all()
            await self._wait_until_drained()
            for task in tasks:
                task.cancel()
            await self._membership.leave()
            await asyncio.wait(tasks)

    @activity.defn(name=CARRY_OUT)
    async def carry_out(self, attempt: int) -> None:
        """The job outlives this activity if Temporal gives it up: the server has the last word."""
        if self._is_open_to(attempt):
            self._begin(attempt)
        if attempt not in self._jobs:
            return
        _, job = self._jobs[attempt]
        while not (await asyncio.wait([job], timeout=self._beat_seconds))[0]:
            if self._membership.is_in_touch:  # A job that cannot report is as good as lost.
                activity.heartbeat()

    def _is_open_to(self, attempt: int) -> bool:
        return attempt not in self._jobs and not self._draining.is_set()

    def _begin(self, attempt: int) -> None:
        worker, assignment = self._worker, Assignment(attempt, self._server)
        job = asyncio.create_task(assignment.run(worker))
        job.add_done_callback(lambda _: self._jobs.pop(attempt))
        self._jobs[attempt] = assignment, job

    def _running(self) -> list[int]:
        return [attempt for attempt, (one, _) in self._jobs.items() if one.is_running]

    def _obey(self, reply: CheckInReply) -> None:
        for attempt in filter(self._is_open_to, reply.missed):
            _log.warning("Temporal has not delivered attempt %d; starting it anyway", attempt)
            self._begin(attempt)
        for attempt, (assignment, _) in self._jobs.items():
            if attempt in reply.over and assignment.is_running:
                assignment.drop()
            elif attempt in reply.stops:
                assignment.control.stop(kill=reply.stops[attempt] == KILL)

    def _drop_all(self) -> None:
        for assignment, _ in self._jobs.values():
            assignment.drop()

    async def _wait_until_drained(self) -> None:
        await self._draining.wait()
        if self._jobs:
            await asyncio.wait([job for _, job in self._jobs.values()])

    async def _keep_capacity_current(self) -> None:
        """Without Temporal no job could reach it, so it then asks for none."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._connection.is_up.wait(), _CAPACITY_SECONDS)
        while True:
            capacity = await self._worker.runner.executor.current_capacity()
            is_open = self._connection.is_up.is_set() and not self._draining.is_set()
            self._membership.update(structs.replace(capacity, is_draining=not is_open))
            await asyncio.sleep(_CAPACITY_SECONDS)

    def _temporal_worker(self, client: Client) -> Worker:
        return Worker(
            client,
            task_queue=self._membership.joined.task_queue,
            activities=[self.carry_out],
            max_concurrent_activities=_MAX_ACTIVITIES,
            max_concurrent_activity_task_polls=2,
            max_heartbeat_throttle_interval=timedelta(seconds=self._beat_seconds),
            build_id=hotlap.__version__,
        )
