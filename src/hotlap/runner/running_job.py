"""What the steps of one job share while it runs."""

from __future__ import annotations

import asyncio
import base64
import itertools
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, field

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.masking import Masker
from hotlap.engine.spec import JobSpec
from hotlap.runner.command_runner import CommandRunner
from hotlap.runner.logs.matchers import Matcher
from hotlap.runner.logs.step_log import StepLog
from hotlap.runner.resources import Machine, RunResources
from hotlap.sandbox.devices import JobDevices
from hotlap.sandbox.folder import JobFolder
from hotlap.sandbox.target import ExecutionTarget
from hotlap.workflow.model import Origin, Step

if TYPE_CHECKING:
    from hotlap.runner.services.job_services import JobServices
    from hotlap.runner.steps.running_step import RunningStep

Status = Literal["success", "failure", "cancelled"]
Work = Callable[["RunningStep"], Awaitable[None]]


class Exports(Struct):
    """What steps have put in GITHUB_ENV and GITHUB_PATH."""

    env: dict[str, str] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)  # the newest first

    def add(self, newer: Exports) -> None:
        self.env |= newer.env
        self.path = list(dict.fromkeys(newer.path + self.path))


class StepResult(Struct, frozen=True):
    outcome: events.Conclusion
    conclusion: events.Conclusion
    outputs: dict[str, str] = field(default_factory=dict)


class CheckoutRecord(Struct, frozen=True):
    """A clone that actions/checkout made."""

    path: str  # from the workspace
    commit: str = ""  # only if it is the run's own
    server: str = ""
    token: str = ""

    @property
    def login(self) -> str:
        return base64.b64encode(f"x-access-token:{self.token}".encode()).decode()

    @property
    def credentials(self) -> dict[str, str]:
        """As git's settings."""
        header = f"AUTHORIZATION: basic {self.login}"
        return {f"http.{self.server}/.extraheader": header} if self.token else {}


class Frame(Struct):
    """The scope of a list of steps: a job's own, or a composite action's."""

    # A background step exports to a layer of its own, which is added when it is waited for.
    layers: tuple[Exports, ...]
    origin: Origin | None  # the repository that `$/` means here
    status: Status = "success"
    steps: dict[str, Any] = field(default_factory=dict)  # the context
    results: dict[str, StepResult] = field(default_factory=dict)  # of steps with no id too
    env: dict[str, str] = field(default_factory=dict)  # from the steps that use this action
    github: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] | None = None
    log: StepLog | None = None  # An action's steps write to the log of the step that uses it.
    address: tuple[str, ...] = ()  # the ids of the steps that led here


class Stage(Struct, frozen=True):
    """An action's pre or post step."""

    step: Step
    frame: Frame
    work: Work


class Interrupts(Struct):
    cancelled: asyncio.Future[None] = field(default_factory=asyncio.Future)
    killed: asyncio.Future[None] = field(default_factory=asyncio.Future)


class RunningJob(Struct):
    spec: JobSpec
    run: RunResources
    machine: Machine
    folder: JobFolder
    place: ExecutionTarget
    outside: Callable[
        [], Awaitable[ExecutionTarget]
    ]  # the machine itself, whatever the job's place
    placement_env: dict[str, str]  # what it gets in any place
    view: JobDevices
    cleanup: AsyncExitStack
    executor: CommandRunner
    interrupts: Interrupts
    masker: Masker
    secrets: dict[str, str]
    frame: Frame
    context: dict[str, Any] = field(default_factory=dict)  # the `job` context, less its status
    services: JobServices | None = None
    defaults: dict[str, str] = field(default_factory=dict)
    matchers: dict[str, Matcher] = field(default_factory=dict)
    posts: dict[tuple[str, ...], Stage] = field(default_factory=dict)  # by their step's address
    states: dict[tuple[str, ...], dict[str, str]] = field(default_factory=dict)
    checkouts: dict[str, CheckoutRecord] = field(default_factory=dict)  # by their paths
    artifacts: dict[str, list[int]] = field(default_factory=dict)  # by the id of the job's step
    service_user: str = ""  # the id of the step that was last told where the services are
    has_added_masks: bool = False
    copying: asyncio.Lock = field(default_factory=asyncio.Lock)  # of actions into its folder
    _step_numbers: itertools.count[int] = field(default_factory=lambda: itertools.count(1))
    _file_numbers: itertools.count[int] = field(default_factory=itertools.count)
    _notes: set[str] = field(default_factory=set)

    @property
    def github(self) -> dict[str, Any]:
        github: dict[str, Any] = self.spec.contexts["github"]
        return github

    @property
    def status(self) -> Status:
        return "cancelled" if self.interrupts.cancelled.done() else self.frame.status

    def readable(self, path: Path) -> Path:
        """For a path of the job's choosing that the runner reads, since it sees more than jobs."""
        sandbox = self.machine.sandbox
        if sandbox and sandbox.hides(os.path.realpath(path), self.folder):
            raise HotlapError(f"{path} leads to a file that is hidden from jobs")
        return path

    @property
    def has_container(self) -> bool:
        return "id" in self.context.get("container", {})

    @property
    def debug(self) -> bool:
        settings = (self.run.secrets, self.spec.contexts["vars"])
        return any(one.get("ACTIONS_STEP_DEBUG", "").lower() == "true" for one in settings)

    def new_log(self, name: str) -> StepLog:
        key = (self.run.id, self.spec.number, next(self._step_numbers))
        return StepLog(self.run.emit, self.masker, key, name)

    def file_number(self) -> int:
        return next(self._file_numbers)

    def scratch_file(self, suffix: str) -> Path:
        self.folder.job_dir.mkdir(parents=True, exist_ok=True)
        return self.folder.job_dir / f"{self.file_number()}{suffix}"

    def add_matcher(self, matcher: Matcher) -> None:
        self.matchers.pop(matcher.owner.lower(), None)  # The newest is tried first.
        self.matchers[matcher.owner.lower()] = matcher

    async def add_artifact(
        self, step_id: str, name: str, file: Path, *, zipped: bool, days: float
    ) -> events.Artifact | None:
        """None says that the name is taken."""
        stored_name = self.masker.disguise(name)
        artifact = await self.run.storage.add_artifact(stored_name, file, zipped=zipped, days=days)
        if artifact:
            self.artifacts.setdefault(step_id, []).append(artifact.id)
            self.run.emit(events.Uploaded(self.run.id, self.spec.number, artifact.id))
        return artifact

    def note(self, text: str) -> None:
        """Names something that was skipped, replaced or not honoured in the run's summary."""
        if text not in self._notes:
            self._notes.add(text)
            self.run.emit(events.Noted(self.run.id, self.spec.number, self.masker.text(text)))
