"""The engine's tree: a workflow has jobs, a job has legs, and a leg may call a workflow."""

from __future__ import annotations

from collections import deque
from typing import Literal

from msgspec import Struct, field

from hotlap.engine.spec import SecretGrant
from hotlap.events import Conclusion
from hotlap.expressions import Scope
from hotlap.workflow.matrix import Strategy
from hotlap.workflow.model import Job, Workflow


class WorkflowState(Struct, eq=False):
    workflow: Workflow
    scope: Scope
    caller: Leg | None = None
    grants: tuple[SecretGrant, ...] = ()
    jobs: dict[str, JobState] = field(default_factory=dict)  # empty until it holds its group
    unfinished: int = 0
    ticket: int | None = None
    cancellation: str = ""  # why it was cancelled, if it was
    done: bool = False


class JobState(Struct, eq=False):
    job: Job
    parent: WorkflowState
    unmet_needs: int
    dependents: list[JobState] = field(default_factory=list)
    ancestry: set[Conclusion] = field(default_factory=set)  # how all the jobs before it ended
    follows_new_work: bool = False
    did_new_work: bool = False
    strategy: Strategy = field(default_factory=Strategy)
    legs: list[Leg] = field(default_factory=list)
    queue: deque[Leg] = field(default_factory=deque)
    active: int = 0
    unfinished: int = 0
    outputs: dict[str, str] = field(default_factory=dict)
    conclusion: Conclusion | None = None


class Leg(Struct, eq=False):
    """One combination of a job's matrix, or the whole job if it has none."""

    number: int
    parent: JobState
    name: str
    scope: Scope
    phase: Literal["queued", "waiting", "running", "done"] = "queued"
    called: WorkflowState | None = None
    ticket: int | None = None
    may_fail: bool = False
    cancellation: str = ""
    conclusion: Conclusion = "skipped"  # as those that need it see it


def callers(state: WorkflowState) -> list[Leg]:
    """The legs whose calls led to this workflow, the outermost first."""
    return [*callers(state.caller.parent.parent), state.caller] if state.caller else []
