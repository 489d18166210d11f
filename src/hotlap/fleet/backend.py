"""Drives the server's runs through Temporal, and sends their jobs to workers."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from fastapi import APIRouter
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import hotlap
from hotlap.common.tasks import on_this_loop
from hotlap.fleet import workflows
from hotlap.fleet.github_runners import GitHubRunners
from hotlap.fleet.pools.autoscaler import PoolAutoscaler
from hotlap.fleet.protocol import check_in_seconds
from hotlap.fleet.registry import WorkerRegistry
from hotlap.fleet.routes.attempts import attempt_routes, storage_routes
from hotlap.fleet.routes.github_runners import listener_routes, runner_routes
from hotlap.fleet.routes.membership import WorkerAuth, membership_routes
from hotlap.fleet.routes.shells import worker_shell_routes
from hotlap.fleet.routes.uploads import upload_routes
from hotlap.fleet.temporal import CALL_TIMEOUT, Backlog, TemporalConnection
from hotlap.server.scheduling.pools import WorkerPool
from hotlap.server.serve import Tell
from hotlap.server.service import Backend, Service
from hotlap.server.settings import Temporal
from hotlap.store.server.attempts import Attempt, AttemptOver

# How long a workflow's next task waits for a server process that may be gone.
_STICKINESS = timedelta(seconds=2)
_REMINDER_SECONDS = 0.05  # between running attempts, or a new one would queue behind thousands


@contextlib.contextmanager
def open_fleet(
    service: Service, scratch: Path, tell: Tell
) -> Iterator[tuple[Backend, Sequence[APIRouter]]]:
    temporal = service.settings.temporal
    assert temporal
    registry = WorkerRegistry(service, check_in_seconds(temporal))
    fleet, auth = FleetBackend(service, registry, temporal), WorkerAuth(service, registry)
    tell(f"Jobs run on workers, through Temporal at {temporal.address}")
    routes = [
        membership_routes(auth, temporal),
        attempt_routes(auth, service),
        storage_routes(auth, service, scratch),
        upload_routes(auth, service),
        worker_shell_routes(auth, service.shells),
        listener_routes(auth, fleet.github_runners),
        runner_routes(auth, fleet.github_runners),
    ]
    yield fleet, routes


class FleetBackend:
    def __init__(self, service: Service, registry: WorkerRegistry, temporal: Temporal) -> None:
        self.github_runners = GitHubRunners(service)
        self._service = service
        self._registry = registry
        self._temporal = temporal
        self._connection = TemporalConnection(temporal)
        self._name = f"hotlap-{registry.table.fleet_id()}"
        self._to_wake = Backlog(self._connection, self._wake_workflow)
        self._to_follow = Backlog(self._connection, self._follow_attempt)
        pools = service.scheduler.pools = [*map(WorkerPool, service.settings.pools)]
        registry.requests.revoke_all_but([one.settings.name for one in pools])
        self._autoscalers = [PoolAutoscaler(one, service, registry) for one in pools]
        service.shells.on_open = lambda session: registry.wake(session.worker)
        self._to_stop: asyncio.Queue[Attempt] = asyncio.Queue()

    def wake(self, run: int) -> None:
        self._to_wake.add(run)

    def start(self, attempt: Attempt) -> None:
        self._to_follow.add(attempt.id)

    def stop(self, attempt: Attempt) -> None:
        self._to_stop.put_nowait(attempt)

    async def drain(self) -> None:
        """The workers go on with their jobs, and report when the server is back."""

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._connection.serve(self._worker))
            for autoscaler in self._autoscalers:
                tasks.create_task(autoscaler.serve())
            for part in (self._registry, self._to_wake, self._to_follow, self.github_runners):
                tasks.create_task(part.serve())
            tasks.create_task(self._keep_workflows_alive())
            while True:
                await self._service.call(self._pass_on_stop, await self._to_stop.get())

    @activity.defn(name=workflows.ADVANCE)
    async def advance(self, run: int) -> bool:
        """Whether the run is over."""
        discard = on_this_loop(self._to_wake.discard)

        def advance() -> bool:
            is_going = self._service.engines.advance(run)
            discard(run)  # From this thread, so that it comes before any later entry's wake-up.
            return not is_going

        return await self._service.call(advance)

    @activity.defn(name=workflows.SETTLE)
    async def settle(self, ending: workflows.Ending) -> bool:
        """False if the attempt goes on."""
        return await self._service.call(self._settle, ending)

    def _settle(self, ending: workflows.Ending) -> bool:
        attempts = self._service.attempts
        with contextlib.suppress(AttemptOver):
            own = attempts.live(ending.attempt)
            if not self._registry.table.has_accepted(own.id):
                attempts.hand_back(own.id)
            elif ending.timed_out and self._registry.is_in_touch(own.worker):
                return False
            else:
                attempts.lose(own.id, f"the worker {own.worker} stopped answering")
            self._registry.wake(own.worker)
        return True

    def _pass_on_stop(self, attempt: Attempt) -> None:
        """Not through Temporal, which tells an activity only when it next heartbeats."""
        if self._registry.table.has_accepted(attempt.id):
            self._registry.wake(attempt.worker)
        else:
            self._service.attempts.hand_back(attempt.id)

    def _worker(self, client: Client) -> Worker:
        return Worker(
            client,
            task_queue=self._name,
            workflows=[workflows.RunWorkflow, workflows.AttemptWorkflow],
            activities=[self.advance, self.settle],
            no_remote_activities=True,
            workflow_runner=UnsandboxedWorkflowRunner(),
            sticky_queue_schedule_to_start_timeout=_STICKINESS,
            build_id=hotlap.__version__,
        )

    async def _keep_workflows_alive(self) -> None:
        """After a restart, in a Temporal that has lost them, and where someone terminated one."""
        while True:
            for run in await self._service.call(self._service.journal.begun_runs):
                self.wake(run)
            for attempt in await self._service.call(self._service.attempts.all_live):
                self.start(attempt)
                await asyncio.sleep(_REMINDER_SECONDS)
            await asyncio.sleep(self._temporal.heartbeat_timeout)

    async def _wake_workflow(self, client: Client, run: int) -> None:
        if await self._service.call(self._service.journal.obeyed, run) is not None:
            await client.start_workflow(
                workflows.RunWorkflow.run,
                run,
                id=f"{self._name}-run-{run}",
                task_queue=self._name,
                start_signal=workflows.RunWorkflow.wake.__name__,
                rpc_timeout=CALL_TIMEOUT,
            )

    async def _follow_attempt(self, client: Client, attempt: int) -> None:
        with contextlib.suppress(AttemptOver, WorkflowAlreadyStartedError):
            own = await self._service.call(self._service.attempts.live, attempt)
            queue = await self._service.call(self._registry.task_queue, own.worker)
            await client.start_workflow(
                workflows.AttemptWorkflow.run,
                workflows.AttemptRoute(attempt, queue, self._temporal.heartbeat_timeout),
                id=f"{self._name}-run-{own.run}-attempt-{attempt}",
                task_queue=self._name,
                request_eager_start=True,
                rpc_timeout=CALL_TIMEOUT,
            )
