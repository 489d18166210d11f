"""What steps leave for later ones: exports, results, checkouts and post steps."""

import base64
from typing import Any, Literal

from msgspec import Struct

from hotlap import events
from hotlap.runner.logs.job_logger import StepLog
from hotlap.workflow.action import Action
from hotlap.workflow.model import Origin, Step

Status = Literal["success", "failure", "cancelled"]
Address = tuple[str, ...]  # a step's id, after those of the steps that led to it


class Exports(Struct):
    """What steps have put in GITHUB_ENV and GITHUB_PATH."""

    env: dict[str, str] = {}
    path: list[str] = []  # the newest first

    def add(self, newer: "Exports") -> None:
        self.env |= newer.env
        self.path = list(dict.fromkeys(newer.path + self.path))


class StepResult(Struct, frozen=True):
    outcome: events.Conclusion
    conclusion: events.Conclusion
    outputs: dict[str, str] = {}


class SharedValues(Struct, frozen=True):
    """What is the same for all of a job's steps: two contexts, and the runner's variables."""

    github: dict[str, Any]
    runner: dict[str, str]
    variables: dict[str, str]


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
    steps: dict[str, Any] = {}  # the context
    results: dict[str, StepResult] = {}  # of steps with no id too
    env: dict[str, str] = {}  # from the steps that use this action
    github: dict[str, str] = {}
    inputs: dict[str, str] | None = None
    defaults: dict[str, str] = {}  # of `run` steps; an action has none
    log: StepLog | None = None  # An action's steps write to the log of the step that uses it.
    address: Address = ()  # of the step that uses this action


class ActionPost(Struct, frozen=True, tag=True):
    """The work of a post step: an action's `post` entry."""

    action: Action
    folder: str  # as steps see it
    origin: Origin | None
    github: dict[str, str]


class SaveCache(Struct, frozen=True, tag=True):
    """The work of a post step: saving what a built-in action restored."""

    paths: list[str]
    key: str
    was_hit: bool = False


class PostStep(Struct, frozen=True):
    step: Step
    frame: Frame
    work: ActionPost | SaveCache  # plain data, so that a checkpoint can hold it


class PostSteps(Struct, frozen=True):
    pending: dict[Address, PostStep] = {}
    states: dict[Address, dict[str, str]] = {}  # from GITHUB_STATE
