"""Runs single commands as a job's steps would run, with no workflow and no record."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import cast

from msgspec import Struct, structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.masking import Masker
from hotlap.config import Runner, Settings
from hotlap.devices.leases.folder import LeaseFolder
from hotlap.devices.leases.pool import Pool
from hotlap.devices.leases.queue import Need
from hotlap.runner.environment import EnvironmentRequest, Interrupts, JobEnvironment
from hotlap.runner.logs.job_logger import JobLogger
from hotlap.runner.resources import Machine
from hotlap.runner.storage import Storage
from hotlap.sandbox.launcher import Launcher
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import Snapshot
from hotlap.worker.environment import open_environment
from hotlap.worker.machine import MachineOptions, MachineSetup

_NAME = "doctor"
_SECONDS_TO_ANSWER = 60


class WouldWait(Exception):
    """The lease cannot be had now. The text says why."""


class TrialJob(Struct, frozen=True):
    environment: JobEnvironment
    notes: list[str]  # what a run's summary would say

    async def attempt(self, *argv: str) -> tuple[bool, str]:
        """Whether the command succeeded, and the last line of its output."""
        environment, blocks = self.environment, list[bytes]()
        command = environment.command(*argv)
        try:
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                status = await environment.commands.execute(
                    environment.host, command, blocks.append
                )
        except TimeoutError:
            return False, f"no answer in {_SECONDS_TO_ANSWER} s"
        except HotlapError as error:
            return False, str(error)
        last = b"".join(blocks).decode(errors="replace").strip().rpartition("\n")[2]
        return not status, last or f"exit status {status}"


class TrialMachine(Struct, frozen=True):
    machine: Machine
    _pool: Pool

    @contextlib.asynccontextmanager
    async def job(self, need: Need, runner: Runner) -> AsyncIterator[TrialJob]:
        def refuse_to_wait(reason: str) -> None:
            raise WouldWait(reason)

        def keep_note(event: events.RunEvent) -> None:
            if isinstance(event, events.Noted):
                notes.append(event.text)

        notes: list[str] = []
        machine = structs.replace(self.machine, runners=(structs.replace(runner, labels=(_NAME,)),))
        log, storage = JobLogger(keep_note, Masker(), 0, 0), cast(Storage, _NoHistory())
        request = EnvironmentRequest(log, Interrupts(), storage, _NAME, (_NAME,), is_recorded=False)
        async with (
            self._pool.lease(need, "hotlap doctor", refuse_to_wait) as lease,
            open_environment(machine, lease, request) as environment,
        ):
            yield TrialJob(environment, notes)


@contextlib.contextmanager
def open_trial_machine(
    settings: Settings, launcher: Launcher, scratch: Path, *, is_sandboxed: bool
) -> Iterator[TrialMachine]:
    options = MachineOptions(settings, is_sandboxed, settings.pass_env, {}, {}, None)
    with (
        contextlib.closing(MachineSetup(options, launcher)) as setup,
        contextlib.closing(Pool(setup.hardware, LeaseFolder())) as pool,
    ):
        (origin := scratch / "origin").mkdir()
        remotes = Remotes(settings.home, "https://github.com", offline=True)
        yield TrialMachine(setup.for_source(Snapshot("", str(origin)), [], remotes, _NAME), pool)


class _NoHistory:
    """All that a job which is not recorded asks of its storage."""

    async def fetch_inputs(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
