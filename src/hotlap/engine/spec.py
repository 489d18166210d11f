"""Everything that a runner needs to know about one job. It holds no secret."""

from typing import Any

from msgspec import Struct

from hotlap.workflow.model import Job, Origin
from hotlap.workflow.nodes import Node


class RunsOn(Struct, frozen=True):
    labels: tuple[str, ...] = ()
    group: str = ""

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.labels, f"group:{self.group}") if self.group else self.labels


class SecretGrant(Struct, frozen=True):
    """The `secrets` of one call, still unevaluated: only the runner has the values."""

    secrets: Node | None
    contexts: dict[str, Any]


class JobSpec(Struct, frozen=True):
    number: int
    name: str
    job: Job
    contexts: dict[str, Any]  # github, inputs, vars, needs, strategy and matrix
    runs_on: RunsOn
    timeout_minutes: float
    cancel_timeout_minutes: float
    cache_access: frozenset[str]  # of "read" and "write"
    grants: tuple[SecretGrant, ...]  # from the outermost call to the innermost
    workflow_path: str
    workflow_origin: Origin | None
    workflow_env: Node | None
    workflow_defaults: Node | None
    follows_new_work: bool = False  # Some job before it, however far, ran and was not kept.
    permissions: dict[str, str] | None = None  # None where the repository's default applies
