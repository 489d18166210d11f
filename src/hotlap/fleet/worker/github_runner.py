"""An attempt whose program is GitHub's runner, for `hotlap runner --remote`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from msgspec import structs

from hotlap import events
from hotlap.common.ansi import plain
from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Interrupted, Wakeup, in_daemon_thread, unless
from hotlap.config import Runner
from hotlap.devices.leases.pool import Lease
from hotlap.devices.matching import find_runner
from hotlap.engine.messages import JobEnded
from hotlap.fleet.worker.link import ServerLink
from hotlap.fleet.worker.storage import RemoteStorage
from hotlap.github.runner_package import package_for_here
from hotlap.worker.executor import JobControl, JobExecutor
from hotlap.worker.github_runner.ephemeral import EphemeralRunner, RunnerControl, RunnerOutcome
from hotlap.worker.github_runner.job import GitHubJob
from hotlap.worker.github_runner.messages import RunnerOrder, RunnerState
from hotlap.worker.github_runner.releases import (
    checked_copy,
    install_release,
    remove_unused_releases,
)
from hotlap.worker.job_request import JobRequest

_POLL_SECONDS = 0.5


class RunnerAttempt(RemoteStorage):
    """It is also the runner's `JobRecording`, and what the attempt's `JobControl` stops."""

    def __init__(
        self, request: JobRequest, executor: JobExecutor, link: ServerLink, emit: events.Emit
    ) -> None:
        super().__init__(link)
        self._request = request
        self._executor = executor
        self._emit = emit
        self._control = RunnerControl()
        self._order: RunnerOrder | None = None
        self._has_news = Wakeup()
        self._is_ready = False
        self._lease: Lease | None = None
        self._job: GitHubJob | None = None

    async def run(self, control: JobControl) -> JobEnded:
        if control.is_stopped.is_set():
            return JobEnded(0, "cancelled")
        control.runner = self
        polling = asyncio.create_task(self._keep_polling())
        polling.add_done_callback(lambda _: self.kill("the server no longer wants it"))
        try:
            outcome = await self._run()
        except Interrupted:
            outcome = RunnerOutcome("cancelled", self._control.reason)
        finally:
            control.runner = None
            polling.cancel()
            await asyncio.gather(polling, return_exceptions=True)
        return JobEnded(0, outcome.conclusion, reason=outcome.reason)

    def cancel(self, reason: str) -> None:
        self._control.stop(reason or "it was cancelled on Hotlap's server")

    def kill(self, reason: str) -> None:
        self._control.stop(reason or "it was killed on Hotlap's server", kill=True)

    def emit(self, event: events.RunEvent) -> None:
        self._emit(structs.replace(event, run=self._request.run))

    def begin(self, job: GitHubJob) -> str:
        assert self._lease
        self._job, run = job, self._request.run
        self._executor.rename_lease(self._lease, plain(f"{job.name} (run {run})"))
        devices = ", ".join(device.id for device in self._lease.devices) or "no device"
        return f"This is run {run} of Hotlap's fleet, with {devices}."

    async def fetch_inputs(self, folder: Path) -> None:
        """The job's history depends on its repository, which the server learns only now."""
        if self._job:
            await self._link.call("PUT", "/github-runner/job", self._job)
            await super().fetch_inputs(folder)

    async def _run(self) -> RunnerOutcome:
        request, setup, stopped = self._request, self._executor.setup, self._control.is_stopped
        if not setup.options.is_sandboxed:
            raise HotlapError("this worker has no sandbox, which GitHub's runner needs")
        labels, job = request.spec.runs_on.labels, request.spec.number
        rule = find_runner(setup.options.settings.runners, labels, "") or Runner(labels=labels)

        def tell(reason: str) -> None:
            self.emit(events.JobWaiting(0, job, reason))

        async with contextlib.AsyncExitStack() as stack:
            program = await unless(stopped, stack.enter_async_context(self._program()))
            leasing = self._executor.lease(request.need, f"run {request.run}", tell)
            self._lease = await unless(stopped, stack.enter_async_context(leasing))
            self.emit(events.JobStarted(0, job))
            jit_config = await unless(stopped, self._registration())
            runner = EphemeralRunner(setup, rule, program, self._control)
            return await runner.run(self._lease, jit_config, self)

    @contextlib.asynccontextmanager
    async def _program(self) -> AsyncIterator[Path]:
        while not self._order:
            await self._has_news.wait()
        if self._order.own_copy:
            yield checked_copy(Path(self._order.own_copy))
            return
        home = self._executor.setup.options.settings.home
        package = package_for_here(self._order.packages)
        folder, keeping = await in_daemon_thread(install_release, home, package)
        with keeping:
            await in_daemon_thread(remove_unused_releases, home)
            yield folder

    async def _registration(self) -> str:
        """It is asked for only now, since GitHub may give the runner a job at once."""
        self._is_ready = True
        while not (self._order and self._order.attempt == self._request.attempt):
            await self._has_news.wait()
        return self._order.jit_config

    async def _keep_polling(self) -> None:
        while True:
            state = RunnerState(self._is_ready, self._control.has_job.is_set())
            if order := await self._link.call("PUT", "/github-runner", state, RunnerOrder | None):
                self._order, self._control.github_result = order, order.github_result
                self._has_news.set()
            await asyncio.sleep(_POLL_SECONDS)
