"""Gives scale sets their runners on this machine, each with a lease and a run in the history."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from hotlap.common.ansi import plain
from hotlap.common.tasks import Interrupted, unless
from hotlap.config import Runner
from hotlap.devices.leases.pool import Lease
from hotlap.devices.leases.queue import Need
from hotlap.scalesets.offers import ScaleSetOffer
from hotlap.scalesets.program import RunnerProgram
from hotlap.scalesets.recording import StoredJobRecording
from hotlap.store.database import Database
from hotlap.store.processes import ProcessLock, cancellation_requests
from hotlap.worker.attempts import failure_from
from hotlap.worker.executor import JobExecutor
from hotlap.worker.github_runner.ephemeral import EphemeralRunner, RunnerControl, RunnerOutcome
from hotlap.worker.github_runner.job import GitHubJob
from hotlap.worker.health import MachineHealth
from hotlap.worker.upkeep import keep_tidy

_log = logging.getLogger(__name__)


class LocalRunners:
    def __init__(
        self,
        executor: JobExecutor,
        offers: list[ScaleSetOffer],
        program: RunnerProgram,
        database: Database,
        process: ProcessLock,
    ) -> None:
        self.offers = offers
        self._health = MachineHealth(executor.setup.options, process.folder)
        self._executor = executor
        self._program = program
        self._database = database
        self._process = process
        self._controls: dict[int, RunnerControl] = {}  # by run

    async def run(
        self, offer: ScaleSetOffer, register: Callable[[], Awaitable[str]], control: RunnerControl
    ) -> RunnerOutcome:
        """It registers only once it has its lease, since GitHub may give it a job at once."""

        def tell(reason: str) -> None:
            _log.info("%s: %s", offer.name, reason)

        async with contextlib.AsyncExitStack() as stack:
            leasing = self._executor.lease(offer.need, f"a runner of {offer.name}", tell)
            with contextlib.suppress(Interrupted):
                lease = await unless(control.is_stopped, stack.enter_async_context(leasing))
                jit_config = await register()
            if control.is_stopped.is_set():
                return RunnerOutcome("cancelled", control.reason)
            return await self._run_leased(offer, lease, jit_config, control)

    async def prepare(self) -> None:
        await self._program.update()

    async def trouble(self) -> str:
        return await self._health.check()

    async def keep_up(self) -> None:
        asyncio.get_running_loop().add_reader(self._process.wakeup_fd, self._obey_cancellations)
        settings = self._executor.setup.options.settings
        await asyncio.gather(self._program.keep_current(), keep_tidy(settings))

    async def trial(self) -> str:
        recording = StoredJobRecording(self._database, self._process.token, lambda *_: "")
        async with self._executor.lease(Need(), "hotlap runner", _log.info) as lease:
            with self._program.in_use() as folder:
                runner = EphemeralRunner(self._executor.setup, Runner(), folder, RunnerControl())
                version = await runner.version(lease, recording)
        return f"GitHub's runner {version} starts in a sandbox."

    def _obey_cancellations(self) -> None:
        """Those of `hotlap cancel` and the dashboard."""
        self._process.clear_wakeups()
        for run, count in cancellation_requests(self._database, self._process.token).items():
            if control := self._controls.get(run):
                control.stop("it was cancelled on this machine", kill=count > 1)

    async def _run_leased(
        self, offer: ScaleSetOffer, lease: Lease, jit_config: str, control: RunnerControl
    ) -> RunnerOutcome:
        began = partial(self._began, offer, lease, control)
        recording = StoredJobRecording(self._database, self._process.token, began)
        try:
            with self._program.in_use() as folder:
                runner = EphemeralRunner(self._executor.setup, offer.rule, folder, control)
                outcome = await runner.run(lease, jit_config, recording)
        except Exception as error:  # Even a bug must not end the other jobs.
            outcome = RunnerOutcome("failure", failure_from(error, offer.name).reason)
        self._controls.pop(recording.run, None)
        recording.finish(outcome)
        if control.has_job.is_set():
            which = f"run {recording.run}" if recording.run else "a job that ran no step"
            ending = ": ".join(filter(None, [outcome.conclusion, outcome.reason]))
            _log.info("%s: %s ended in %s", offer.name, which, ending)
        elif not control.is_stopped.is_set():
            self._program.look_for_update()  # GitHub turns an old runner away.
        return outcome

    def _began(
        self, offer: ScaleSetOffer, lease: Lease, control: RunnerControl, run: int, job: GitHubJob
    ) -> str:
        self._controls[run] = control
        self._executor.rename_lease(lease, name := plain(f"{job.name} (run {run})"))
        devices = ", ".join(device.id for device in lease.devices) or "no device"
        _log.info("%s: %s has %s: %s", offer.name, name, devices, job.run_url)
        return f"This is Hotlap's run {run} on {offer.name}, with {devices}."
