"""A workflow as frozen, typed values. What may hold expressions stays a node until it is needed."""

from __future__ import annotations

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from hotlap.common.errors import Position, Problem
from hotlap.workflow.nodes import Expression, Node


class Reference(Struct, frozen=True):
    """What `uses` names."""

    at: Position
    text: str
    kind: Literal["local", "self", "remote", "docker"]  # ./path, $/path, owner/repo@ref, docker://
    path: str = ""  # inside the repository; for docker, the image
    repository: str = ""
    ref: str = ""

    @property
    def name(self) -> str:
        """The reference without its version, in the form that compares equal."""
        if self.kind == "remote":
            return f"{self.repository}/{self.path}".rstrip("/").lower()
        return self.text.rstrip("/")


class Script(Struct, frozen=True, tag=True):
    text: Node
    shell: Node | None = None
    working_directory: Node | None = None


class Use(Struct, frozen=True, tag=True):
    action: Reference
    inputs: Node | None = None
    # Steps of a composite action that the user's settings have changed. Unset, it leaves the
    # fingerprints in older checkpoints valid.
    changed_steps: tuple[Step, ...] | UnsetType = UNSET


class Wait(Struct, frozen=True, tag=True):
    step_ids: tuple[str, ...] | None  # None waits for all


class Cancel(Struct, frozen=True, tag=True):
    step_id: str


class Step(Struct, frozen=True):
    """A `parallel` block is held as its steps, in the background, and then a wait for them."""

    at: Position
    id: str  # made up, with a leading "__", if the file gives none
    work: Script | Use | Wait | Cancel
    condition: Expression
    name: Node | None = None
    env: Node | None = None
    continue_on_error: Node | None = None
    timeout_minutes: Node | None = None
    background: bool = False


class Call(Struct, frozen=True):
    reference: Reference
    inputs: Node | None
    secrets: Node | None
    inherits_secrets: bool
    workflow: Workflow | None = None  # None until it is resolved


class Job(Struct, frozen=True):
    at: Position
    id: str
    condition: Expression
    needs: tuple[str, ...] = ()
    name: Node | None = None
    strategy: Node | None = None
    concurrency: Node | None = None
    permissions: dict[str, str] | None = None
    cache_mode: str = ""
    call: Call | None = None
    runs_on: Node | None = None
    steps: tuple[Step, ...] = ()
    env: Node | None = None
    defaults: Node | None = None
    outputs: Node | None = None
    environment: Node | None = None
    container: Node | None = None
    services: Node | None = None
    snapshot: Node | None = None
    continue_on_error: Node | None = None
    timeout_minutes: Node | None = None
    cancel_timeout_minutes: Node | None = None
    more_matrix: Node | None = None  # values that the user adds, once the matrix has been evaluated


class Input(Struct, frozen=True):
    at: Position
    type: str = "string"
    required: bool = False
    default: Node | None = None
    options: tuple[str, ...] = ()
    description: str = ""


class Schedule(Struct, frozen=True):
    cron: str
    timezone: str = ""


class Trigger(Struct, frozen=True):
    filters: dict[str, tuple[str, ...]] = {}  # by key: types, branches, paths-ignore, ...
    schedules: tuple[Schedule, ...] = ()
    inputs: dict[str, Input] = {}
    secrets: dict[str, bool] = {}  # whether each is required
    outputs: dict[str, Node] = {}


class Origin(Struct, frozen=True):
    """The version of another repository that a file was fetched from."""

    repository: str
    ref: str
    sha: str


class Workflow(Struct, frozen=True):
    path: str
    name: str
    triggers: dict[str, Trigger]
    jobs: dict[str, Job]
    run_name: Node | None = None
    env: Node | None = None
    defaults: Node | None = None
    concurrency: Node | None = None
    origin: Origin | None = None  # None for the run's own repository
    warnings: tuple[Problem, ...] = ()
    changes: tuple[str, ...] = ()  # how the user's settings have made it differ from its file
