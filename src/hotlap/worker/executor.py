"""Runs jobs on this machine, for a local run, a server or a fleet: admits, leases and runs each."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from msgspec import Struct, structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Interrupted, unless
from hotlap.devices.health import fault_of, why_unusable
from hotlap.devices.leases.folder import LeaseFolder
from hotlap.devices.leases.pool import Lease, Pool
from hotlap.devices.leases.queue import Need
from hotlap.devices.matching import Match
from hotlap.devices.model import Reading
from hotlap.engine.messages import JobEnded
from hotlap.engine.spec import JobSpec
from hotlap.runner.job import JobRunner
from hotlap.runner.resources import Machine, RunResources, SavedJob
from hotlap.sandbox.launcher import Launcher
from hotlap.sandbox.removal import BackgroundRemover
from hotlap.worker.capacity import DeviceNow, WorkerCapacity
from hotlap.worker.environment import open_environment
from hotlap.worker.machine import MachineOptions, MachineSetup

T = TypeVar("T")


class JobInputs(NamedTuple):
    run: RunResources
    machine: Machine
    saved: SavedJob | None = None  # With this, the job goes on from where it failed.


class ReadyJob(Struct, frozen=True):
    run: int
    spec: JobSpec
    match: Match
    holder: str  # its name in the queue for devices, which all the machine's users see
    emit: events.Emit
    prepare: Callable[[], AbstractContextManager[JobInputs]]  # called once it has its lease


class Stoppable(Protocol):
    def cancel(self, reason: str) -> None: ...

    def kill(self, reason: str) -> None: ...


class JobControl:
    """Cancels or kills one job, before it has started too."""

    def __init__(self) -> None:
        self.is_stopped = asyncio.Event()
        self.runner: Stoppable | None = None

    def stop(self, *, kill: bool = False, reason: str = "") -> None:
        self.is_stopped.set()
        if self.runner:
            (self.runner.kill if kill else self.runner.cancel)(reason)


@contextlib.contextmanager
def open_executor(
    options: MachineOptions, launcher: Launcher, remover: BackgroundRemover | None = None
) -> Iterator["JobExecutor"]:
    with (
        closing(MachineSetup(options, launcher, remover)) as setup,
        closing(Pool(setup.hardware, LeaseFolder())) as pool,
    ):
        yield JobExecutor(setup, pool)


class JobExecutor:
    def __init__(self, setup: MachineSetup, pool: Pool) -> None:
        options = setup.options
        self.setup = setup
        self.capacity = WorkerCapacity.here(
            setup.hardware,
            options.settings.runners,
            options.platforms,
            options.concurrent_jobs,
            options.cpu,
        )
        self._pool = pool
        self._slots = asyncio.Semaphore(self.capacity.slots)
        self._own_devices: set[str] = set()

    async def current_capacity(self) -> WorkerCapacity:
        """Devices that are unhealthy now, or leased by others, are marked as taken."""
        devices, seen = self.capacity.survey.devices, await self.setup.hardware.look(max_age=5)
        leased, now = self._pool.leased() if devices else {}, {}
        for key in (one.key for one in devices):
            device, is_own = seen.get(key), key in self._own_devices
            problem = fault_of(device) if key in leased else why_unusable(device)
            reading = (device and device.reading) or Reading()
            holder = None if is_own else leased.get(key)
            now[key] = DeviceNow(reading.used_memory, reading.utilisation, problem, holder)
        others = (key for key in now if key not in self._own_devices)
        taken = tuple(key for key in others if now[key].holder or now[key].problem)
        return structs.replace(self.capacity, taken=taken, now=now)

    async def run(self, job: ReadyJob, control: JobControl) -> JobEnded:
        try:
            async with contextlib.AsyncExitStack() as stack:
                admission = stack.enter_async_context(self._admitted(job))
                lease = await unless(control.is_stopped, admission)
                if control.is_stopped.is_set():  # Fail-fast stops a job just as its turn comes.
                    raise Interrupted
                if job.match.note:
                    job.emit(events.Noted(job.run, job.spec.number, job.match.note))
                runner = _runner(job.spec, stack.enter_context(job.prepare()), lease)
                control.runner = runner
                return await _to_its_end(runner)
        except Interrupted:
            return JobEnded(job.spec.number, "cancelled")
        except (HotlapError, OSError) as error:
            return JobEnded(job.spec.number, "failure", reason=str(error))
        finally:
            control.runner = None  # or a late stop would start a timer that keeps it in memory

    async def reopen(self, job: ReadyJob, work: Callable[[JobRunner], Awaitable[T]]) -> T:
        """Does the work in a saved job, in place of its steps."""
        async with self._admitted(job) as lease:
            self._own_devices -= {one.key for one in lease.devices}  # No server has reserved them.
            with job.prepare() as inputs:
                return await work(_runner(job.spec, inputs, lease))

    @contextlib.asynccontextmanager
    async def lease(
        self, need: Need, holder: str, tell: Callable[[str], None]
    ) -> AsyncIterator[Lease]:
        """Waits for one of the machine's slots and for devices. `tell` hears why it waits."""
        async with (
            self._slots if self.capacity.takes_slot(need) else contextlib.nullcontext(),
            self._pool.lease(need, holder, tell) as lease,
        ):
            keys = {device.key for device in lease.devices}
            self._own_devices |= keys
            try:
                yield lease
            finally:
                self._own_devices -= keys

    def rename_lease(self, lease: Lease, holder: str) -> None:
        self._pool.rename(lease, holder)

    def _admitted(self, job: ReadyJob) -> contextlib.AbstractAsyncContextManager[Lease]:
        def tell(reason: str) -> None:
            job.emit(events.JobWaiting(job.run, job.spec.number, reason))

        return self.lease(job.match.need, job.holder, tell)


def _runner(spec: JobSpec, inputs: JobInputs, lease: Lease) -> JobRunner:
    environment = partial(open_environment, inputs.machine, lease)
    return JobRunner(spec, inputs.run, environment, inputs.saved)


async def _to_its_end(runner: JobRunner) -> JobEnded:
    """If the caller is cancelled, the job is killed, and still cleans up before its lease ends."""
    running = asyncio.create_task(runner.run())
    try:
        return await asyncio.shield(running)
    finally:
        if not running.done():
            runner.kill()
            await asyncio.wait([running])
