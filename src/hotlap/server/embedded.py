"""Drives the server's runs in its own process, and runs their jobs on its own machine."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Wakeup
from hotlap.engine.messages import JobEnded
from hotlap.server.service import Service
from hotlap.server.shells import ShellSession
from hotlap.store.server.attempts import KILL, Attempt, AttemptLost
from hotlap.worker.attempts import AttemptRunner, ReportedEvent, failure_from
from hotlap.worker.executor import JobControl
from hotlap.worker.remote_console import ShellLink

_CAPACITY_SECONDS = 1


class EmbeddedBackend:
    def __init__(
        self, service: Service, runner: AttemptRunner, tell: Callable[[str], None]
    ) -> None:
        self._service = service
        self._tell = tell
        self._runner = runner
        self._behind: dict[int, None] = {}  # the runs whose journals have grown, in order
        self._woken = Wakeup()
        self._controls: dict[int, JobControl] = {}
        self._tasks = asyncio.TaskGroup()
        self._is_draining = False
        self._job_ended = Wakeup()

    def wake(self, run: int) -> None:
        self._behind[run] = None
        self._woken.set()

    def start(self, attempt: Attempt) -> None:
        self._controls[attempt.id] = JobControl()
        with contextlib.suppress(RuntimeError):  # The server is stopping, and will repeat it.
            self._tasks.create_task(self._run(attempt))

    def stop(self, attempt: Attempt) -> None:
        if control := self._controls.get(attempt.id):
            control.stop(kill=attempt.stop == KILL)

    async def drain(self) -> None:
        service, self._is_draining = self._service, True
        await self._update_capacity()
        # Now, since a service manager may lose patience and kill the server.
        await service.call(
            lambda: service.attempts.excuse(one.id for one in service.attempts.all_live())
        )
        if self._controls:
            self._tell("Draining: the running jobs finish first; a second signal kills them")
        while self._controls:
            await self._job_ended.wait()

    async def serve(self) -> None:
        service = self._service
        for attempt in await service.call(service.attempts.all_live):
            await service.call(service.attempts.lose, attempt.id, "the server was stopped")
        service.shells.on_open = self._open_shell
        async with self._tasks:
            self._tasks.create_task(self._keep_capacity_current())
            while True:
                await self._woken.wait()
                for run in list(self._behind):
                    del self._behind[run]
                    await service.call(service.engines.advance, run)

    def _open_shell(self, session: ShellSession) -> None:
        link = ShellLink(session.output.put, session.from_user)
        self._tasks.create_task(self._runner.serve_shell(session.request, link))

    async def _keep_capacity_current(self) -> None:
        while True:
            await self._update_capacity()
            await asyncio.sleep(_CAPACITY_SECONDS)

    async def _update_capacity(self) -> None:
        capacity = structs.replace(await self._runner.capacity(), is_draining=self._is_draining)
        await self._service.call(self._service.scheduler.update, capacity)

    async def _run(self, attempt: Attempt) -> None:
        try:
            ended = await self._result(attempt)
        except Exception as error:
            ended = failure_from(error, f"job {attempt.job} of run {attempt.run}")
        # First, or a lost job would come straight back, and a failed one not yet be seen as kept.
        if isinstance(ended, AttemptLost) or ended.conclusion == "failure":
            await self._update_capacity()
        with contextlib.suppress(HotlapError):
            await self._service.call(self._service.attempts.finish, attempt.id, ended)
        del self._controls[attempt.id]
        self._job_ended.set()

    async def _result(self, attempt: Attempt) -> JobEnded | AttemptLost:
        service = self._service

        async def send(number: int, batch: list[msgspec.Raw]) -> None:
            happened = [msgspec.msgpack.decode(one, type=ReportedEvent) for one in batch]
            await service.call(service.attempts.record, attempt.id, number, happened)

        request = await service.request(attempt)
        note = self._runner.executor.capacity.fit(request.spec.runs_on).note
        storage = await service.call(service.storage, attempt)
        request, control = structs.replace(request, note=note), self._controls[attempt.id]
        fetch = partial(service.restore_mirror, request.source)
        return await self._runner.run(request, fetch, storage, send, control)
