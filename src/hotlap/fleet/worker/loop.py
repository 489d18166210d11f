"""A worker's main loop: checks in, and takes attempts from its task queue until it is drained."""

import asyncio
import contextlib
import logging
import math
import time
from datetime import timedelta

from msgspec import structs
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

import hotlap
from hotlap.common.errors import HotlapError
from hotlap.common.shell_messages import ShellMessage, ShellRequest
from hotlap.common.tasks import Interrupted, unless
from hotlap.fleet.protocol import CheckIn, CheckInReply, JoinReply, check_in_seconds
from hotlap.fleet.temporal import TemporalConnection
from hotlap.fleet.worker.assignment import Assignment, WorkerParts
from hotlap.fleet.worker.link import ServerLink
from hotlap.fleet.workflows import CARRY_OUT
from hotlap.store.server.attempts import KILL
from hotlap.worker.capacity import WorkerCapacity
from hotlap.worker.remote_console import ShellLink

_log = logging.getLogger(__name__)
_CAPACITY_SECONDS = 1
_MAX_ACTIVITIES = 10_000  # The server has reserved room for each that it sends.
_BEATS_PER_TIMEOUT = 5
_LEAVING_SECONDS = 5
_SLACK_SECONDS = 5


class WorkerLoop:
    def __init__(
        self, worker: WorkerParts, joined: JoinReply, connection: TemporalConnection
    ) -> None:
        self._worker = worker
        self._link = ServerLink(worker.server)
        self._task_queue = joined.task_queue
        self._connection = connection
        self._beat_seconds = joined.temporal.heartbeat_timeout / _BEATS_PER_TIMEOUT
        self._reply_seconds = check_in_seconds(joined.temporal) + _SLACK_SECONDS
        self._heard = self._worked = time.monotonic()
        self._capacity: WorkerCapacity | None = None
        self._capacity_changed = asyncio.Event()
        self._jobs: dict[int, tuple[Assignment, asyncio.Task[None]]] = {}
        self._shells: dict[str, asyncio.Task[None]] = {}
        self._draining = asyncio.Event()

    def drain(self) -> None:
        """The first call drains the worker, and the second kills its jobs."""
        if self._draining.is_set():
            self._worker.tell("Killing the jobs; they will run again elsewhere")
            self._drop_all()
        elif self._jobs:
            self._worker.tell("Draining: the jobs here finish first; a second signal kills them")
        self._draining.set()
        if self._capacity:
            self._offer(structs.replace(self._capacity, is_draining=True))

    def give_up(self) -> None:
        """The machine is being taken away, so its jobs must run elsewhere."""
        self._draining.set()
        self.drain()

    async def serve(self) -> None:
        tasks = [
            asyncio.create_task(self._connection.serve(self._temporal_worker)),
            asyncio.create_task(self._keep_checking_in()),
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
            tasks += self._shells.values()
            for task in tasks:
                task.cancel()
            # If the server does not hear this, the heartbeats tell it later.
            with contextlib.suppress(TimeoutError, HotlapError):
                await asyncio.wait_for(self._link.call("POST", "/leave"), _LEAVING_SECONDS)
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
            # A job that cannot report is as good as lost.
            if time.monotonic() - self._heard < self._reply_seconds:
                activity.heartbeat()

    def _is_open_to(self, attempt: int) -> bool:
        return attempt not in self._jobs and not self._draining.is_set()

    def _begin(self, attempt: int) -> None:
        assignment = Assignment(attempt, self._worker)
        job = asyncio.create_task(assignment.run())
        job.add_done_callback(lambda _: self._jobs.pop(attempt))
        self._jobs[attempt], self._worked = (assignment, job), time.monotonic()

    async def _keep_checking_in(self) -> None:
        """Says what the worker can run, and hears what it must stop."""
        stops: dict[int, int] = {}
        pace = self._worker.runner.pace
        await self._capacity_changed.wait()
        while True:
            assert self._capacity
            self._capacity_changed.clear()
            running = [attempt for attempt, (one, _) in self._jobs.items() if one.is_running]
            if reply := await self._check_in(CheckIn(self._capacity, running, stops, pace.viewed)):
                pace.set(reply.batch_seconds, reply.viewed)
                self._heard, stops = time.monotonic(), reply.stops
                self._obey(reply)

    async def _check_in(self, said: CheckIn) -> CheckInReply | None:
        """None if there is something new to say first, or if the connection seems to be dead."""
        with contextlib.suppress(Interrupted, TimeoutError):
            async with asyncio.timeout(self._reply_seconds):
                asking = self._link.call("POST", "/check-in", said, CheckInReply)
                reply: CheckInReply = await unless(self._capacity_changed, asking)
                return reply
        return None

    async def _serve_shell(self, name: str) -> None:
        link = ServerLink(self._worker.server, f"/shells/{name}")

        async def send(first: int, messages: list[ShellMessage]) -> None:
            await link.call("PUT", f"/output/{first}", messages)

        async def receive(after: int) -> list[ShellMessage]:
            return list(await link.call("GET", f"/input/{after}", None, list[ShellMessage]))

        try:
            with contextlib.suppress(HotlapError):  # The server has lost the shell.
                request = await link.call("POST", "/request", None, ShellRequest)
                await self._worker.runner.serve_shell(request, ShellLink(send, receive))
        finally:
            del self._shells[name]

    def _obey(self, reply: CheckInReply) -> None:
        for name in set(reply.shells) - self._shells.keys():
            self._shells[name] = asyncio.create_task(self._serve_shell(name))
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
            capacity, lifetime = await self._worker.runner.capacity(), self._worker.lifetime
            if self._jobs or self._shells:
                self._worked = time.monotonic()
            elif time.monotonic() - self._worked > (lifetime.idle_seconds or math.inf):
                self._worker.tell("Leaving, since no job has come")
                self._draining.set()
            is_open = self._connection.is_up.is_set() and not self._draining.is_set()
            self._offer(
                structs.replace(capacity, is_draining=not is_open, ends_at=lifetime.ends_at)
            )
            await asyncio.sleep(_CAPACITY_SECONDS)

    def _offer(self, capacity: WorkerCapacity) -> None:
        if capacity != self._capacity:
            self._capacity = capacity
            self._capacity_changed.set()

    def _temporal_worker(self, client: Client) -> Worker:
        return Worker(
            client,
            task_queue=self._task_queue,
            activities=[self.carry_out],
            max_concurrent_activities=_MAX_ACTIVITIES,
            max_concurrent_activity_task_polls=2,
            max_heartbeat_throttle_interval=timedelta(seconds=self._beat_seconds),
            build_id=hotlap.__version__,
        )
