"""One of GitHub's runners in a fresh sandbox, from its start until its one job is over."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Protocol

from msgspec import Struct, field, structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import INPUTS
from hotlap.common.masking import Masker
from hotlap.config import Runner
from hotlap.devices.leases.pool import Lease
from hotlap.runner.environment import EnvironmentRequest, Interrupts, JobEnvironment
from hotlap.runner.logs.job_logger import JobLogger
from hotlap.runner.resources import Machine
from hotlap.runner.storage import ReportStorage
from hotlap.sandbox.late_downloads import share_downloads, with_read_only_downloads
from hotlap.sandbox.mounts import Mount
from hotlap.sandbox.runner_container import prepare_containers
from hotlap.sandbox.target import Command
from hotlap.source.remotes import Remotes
from hotlap.worker.environment import open_environment
from hotlap.worker.github_runner.console import RunnerConsole
from hotlap.worker.github_runner.hook import JobStartedHook, open_hook
from hotlap.worker.github_runner.job import GitHubJob
from hotlap.worker.machine import MachineSetup

LISTENER = "bin/Runner.Listener"
JOB_NUMBER = 1
_NOT_GREEN: dict[str, events.Conclusion] = {"canceled": "cancelled", "failed": "failure"}
# To stop its step, upload its log and report. GitHub waits ten minutes for a runner that is killed.
_STOP_SECONDS = 120
_NO_OWNER = "runners without a job"
# A folder that has served as a runner has that one's key, settings, logs and checkouts.
_EARLIER_USE = (".runner*", ".credential*", ".service", ".env", ".path", "_diag", "_work")


class JobRecording(ReportStorage, Protocol):
    """Keeps what the runner does. Events come from its start, and have 0 as their run."""

    def emit(self, event: events.RunEvent) -> None: ...

    def begin(self, job: GitHubJob) -> str:
        """The job is known now. Gives what to tell its log."""


class RunnerControl(Struct):
    has_job: asyncio.Event = field(default_factory=asyncio.Event)
    is_stopped: asyncio.Event = field(default_factory=asyncio.Event)
    interrupts: Interrupts = field(default_factory=Interrupts)
    reason: str = ""
    github_result: str = ""  # if GitHub has ended the job already

    def stop(self, reason: str, *, kill: bool = False) -> None:
        """Unless it is killed, a runner that has a job gets time to tell GitHub."""
        self.reason = self.reason or reason
        self.is_stopped.set()
        if kill or not self.has_job.is_set():
            self.interrupts.kill()
        elif not self.interrupts.cancelled.done():
            self.interrupts.cancelled.set_result(None)


class RunnerOutcome(Struct, frozen=True):
    conclusion: events.Conclusion
    reason: str = ""


class EphemeralRunner:
    def __init__(
        self, setup: MachineSetup, rule: Runner, program: Path, control: RunnerControl
    ) -> None:
        """`program` is the folder of the unpacked runner, of which the sandbox gets a copy."""
        self._setup = setup
        self._rule = rule
        self._in_use = ExitStack()
        self._program = program
        self._control = control

    async def run(self, lease: Lease, jit_config: str, recording: JobRecording) -> RunnerOutcome:
        log = JobLogger(recording.emit, Masker([jit_config]), 0, JOB_NUMBER)
        console = RunnerConsole(log, self._control.has_job)
        try:
            async with self._open(lease, log, recording) as environment:
                status = await self._listen(environment, jit_config, console, recording)
                if cause := environment.limits.out_of_memory(status or 0, environment.host):
                    log.note(cause)
        except (HotlapError, OSError) as error:
            return RunnerOutcome("failure", self._control.reason or log.masker.text(str(error)))
        return self._outcome(console, status)

    async def version(self, lease: Lease, recording: JobRecording) -> str:
        """Proves that the runner can start here."""
        log = JobLogger(recording.emit, Masker([]), 0, JOB_NUMBER)
        async with self._open(lease, log, recording) as environment:
            command = environment.command(str(self._program / LISTENER), "--version")
            return await environment.commands.output_of(environment.host, command)

    def _outcome(self, console: RunnerConsole, status: int | None) -> RunnerOutcome:
        control = self._control
        if control.is_stopped.is_set() and console.conclusion != "success":
            return RunnerOutcome("cancelled", control.reason)
        if not console.conclusion:
            said = " / ".join(console.last_lines)
            return RunnerOutcome("failure", f"GitHub's runner ended with status {status}: {said}")
        overruled = _NOT_GREEN.get(control.github_result.lower())
        if overruled and console.conclusion == "success":
            return RunnerOutcome(overruled, "its steps passed, but GitHub had ended the job")
        reason = "its log on GitHub says why" if console.conclusion == "failure" else ""
        return RunnerOutcome(console.conclusion, reason)

    @asynccontextmanager
    async def _open(
        self, lease: Lease, log: JobLogger, storage: ReportStorage
    ) -> AsyncIterator[JobEnvironment]:
        rule, interrupts = self._rule, self._control.interrupts
        request = EnvironmentRequest(log, interrupts, storage, "", rule.labels, rule.group)
        with self._in_use:
            async with open_environment(self._machine(), lease, request) as environment:
                yield environment

    def _machine(self) -> Machine:
        setup, program = self._setup, str(self._program)
        common = with_read_only_downloads(setup.sandbox(_NO_OWNER, in_use=self._in_use))
        earlier = (str(path) for pattern in _EARLIER_USE for path in self._program.glob(pattern))
        sandbox = structs.replace(
            common,
            mounts=(*common.mounts, Mount("copy", program, program)),
            hidden=(*common.hidden, *earlier),
        )
        remotes = Remotes(setup.options.settings.home, "", offline=True)  # The runner fetches.
        return structs.replace(setup.with_sandbox(sandbox, remotes), runners=(self._rule,))

    async def _listen(
        self,
        environment: JobEnvironment,
        jit_config: str,
        console: RunnerConsole,
        recording: JobRecording,
    ) -> int | None:
        """The runner's exit status, unless it was stopped."""
        folder = environment.folder
        if environment.machine.docker:
            externals = self._program / "externals"
            prepare_containers(folder, environment.devices, environment.env, externals)
        with open_hook(folder) as hook:
            command = self._command(environment, jit_config, hook)
            admitting = asyncio.create_task(self._admit(environment, hook, console, recording))
            try:
                listening = environment.commands.execute(
                    environment.host, command, console.feed, _STOP_SECONDS
                )
                return await environment.interrupts.unless_cancelled(listening)
            finally:
                admitting.cancel()
                await asyncio.wait([admitting])

    def _command(
        self, environment: JobEnvironment, jit_config: str, hook: JobStartedHook
    ) -> Command:
        seen = environment.folder.seen
        command = environment.command(str(self._program / LISTENER), "run")
        own = {
            # Not an argument, which every user of the machine could read.
            "ACTIONS_RUNNER_INPUT_JITCONFIG": _with_work_folder(jit_config, seen.work),
            "ACTIONS_RUNNER_HOOK_JOB_STARTED": str(hook.script),
            "RUNNER_TOOL_CACHE": seen.tools,
        }
        return structs.replace(command, env={**command.env, **own})

    async def _admit(
        self,
        environment: JobEnvironment,
        hook: JobStartedHook,
        console: RunnerConsole,
        recording: JobRecording,
    ) -> None:
        """Gives the job the history and the download caches that are its due."""
        try:
            context = await hook.context()
            self._control.has_job.set()  # whatever the runner has printed
            job = GitHubJob(console.job_name or context["job"], context)
            greeting = recording.begin(job)
            await recording.fetch_inputs(environment.folder.job_dir / INPUTS)
            planned = self._setup.sandbox(job.downloads_owner, in_use=self._in_use)
            await share_downloads(planned, await environment.host.supervisor_pid())
        except Exception as error:  # Whatever it is, the hook must not wait for ever.
            hook.answer(f"Hotlap cannot set this job up: {error}", fails=True)
            environment.log.note(f"it could not be set up: {error}")
        else:
            hook.answer(greeting)


def _with_work_folder(jit_config: str, folder: str) -> str:
    """The configuration is the runner's files by name, with base64 around each and around all."""
    try:
        files = json.loads(base64.b64decode(jit_config))
        settings = json.loads(base64.b64decode(files[".runner"]))
    except (ValueError, KeyError, TypeError):
        raise HotlapError("GitHub gave a runner's configuration that Hotlap cannot read") from None
    others = {name: value for name, value in settings.items() if name.lower() != "workfolder"}
    return _encoded(files | {".runner": _encoded(others | {"workFolder": folder})})


def _encoded(value: object) -> str:
    return base64.b64encode(json.dumps(value).encode()).decode()
