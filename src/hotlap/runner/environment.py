"""What a job runs in, whatever its program is. `worker/environment.py` sets it up."""

import asyncio
import itertools
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, field

from hotlap.common.errors import HotlapError
from hotlap.runner.command_runner import CommandRunner
from hotlap.runner.logs.job_logger import JobLogger
from hotlap.runner.resources import Machine
from hotlap.runner.storage import ReportStorage
from hotlap.sandbox.devices import JobDevices
from hotlap.sandbox.folder import JOB_DIR_VARIABLE, JobFolder
from hotlap.sandbox.host import HostTarget
from hotlap.sandbox.inside.paths import resolve, translate
from hotlap.sandbox.job_paths import JobPaths
from hotlap.sandbox.limits import JobLimits
from hotlap.sandbox.target import Command

T = TypeVar("T")


class CancelledBeforeStart(Exception):
    """The job was cancelled while it waited for its folder."""


class CannotResume(Exception):
    """Only a fresh start gives the job a fresh job's verdict. Its text says why."""


class Interrupts:
    """A cancelled job's program decides how to end. A killed job's processes end at once."""

    def __init__(self) -> None:
        self.cancelled: asyncio.Future[None] = asyncio.Future()
        self.killed: asyncio.Future[None] = asyncio.Future()

    def kill(self) -> None:
        for future in (self.cancelled, self.killed):
            if not future.done():
                future.set_result(None)

    async def unless_cancelled(self, work: Awaitable[T]) -> T | None:
        task = asyncio.ensure_future(work)
        ends: list[asyncio.Future[Any]] = [task, self.cancelled]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if task.cancel():
                await asyncio.wait([task])
        return None if task.cancelled() else task.result()


class EarlierPlace(Struct, frozen=True):
    """Virtual environments and build folders hold their own absolute paths."""

    slot: int
    paths: JobPaths | None  # None if the job saw its slot's own
    lock: Path  # held by whoever has taken the kept folder


class EnvironmentRequest(Struct, frozen=True):
    log: JobLogger
    interrupts: Interrupts
    storage: ReportStorage
    repository_name: str
    labels: tuple[str, ...]
    group: str = ""
    env: dict[str, str] = {}
    earlier: EarlierPlace | None = None  # of a job that was kept
    # Entered before the job's first process starts, and left after its last has ended.
    around_processes: Callable[[JobFolder], AbstractAsyncContextManager[object]] = nullcontext
    is_recorded: bool = True  # A debug shell leaves no use of devices, reports, notes or faults.


class JobEnvironment(Struct, frozen=True):
    machine: Machine
    folder: JobFolder
    devices: JobDevices
    limits: JobLimits
    env: dict[str, str]  # what the job gets on any target, a container too
    host: HostTarget  # the machine, through the job's sandbox if it has one
    outside: Callable[[], Awaitable[HostTarget]]  # the machine itself, for git and Docker
    commands: CommandRunner
    log: JobLogger
    interrupts: Interrupts
    cleanup: AsyncExitStack
    _file_numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def command(self, *argv: str) -> Command:
        """For `host`: a program in the workspace, which finds Hotlap's commands and wrappers."""
        path = f"{self.host.wrappers}{os.pathsep}{self.host.env.get('PATH', os.defpath)}"
        env = {**self.host.env, "PATH": path, JOB_DIR_VARIABLE: str(self.folder.job_dir)}
        return Command(argv, self.host.path(self.folder.workspace), env)

    def readable(self, path: Path) -> Path:
        """For a path of the job's choosing that the runner reads, since it sees more than jobs."""
        sandbox, found = self.machine.sandbox, self.follow_links(path)
        if sandbox and sandbox.hides(os.path.realpath(found), self.folder):
            raise HotlapError(f"{self.host.path(path)} leads to a file that is hidden from jobs")
        return found

    def follow_links(self, path: Path) -> Path:
        """The job's links name its folders as it sees them. Other links are left to the system."""
        real = self.resolved(path)
        return path if str(real) == os.path.realpath(path) else real

    def resolved(self, path: Path) -> Path:
        """What `Path.resolve` gives in the job, as a path by which Hotlap reaches it."""
        paths = self.folder.real_paths()
        whole = resolve(str(path), paths)
        return Path(translate(whole, paths) or whole)

    def file_number(self) -> int:
        return next(self._file_numbers)

    def scratch_file(self, suffix: str) -> Path:
        self.folder.job_dir.mkdir(parents=True, exist_ok=True)
        return self.folder.job_dir / f"{self.file_number()}{suffix}"


OpenEnvironment = Callable[[EnvironmentRequest], AbstractAsyncContextManager[JobEnvironment]]
