"""What the command and the server say to each other, as MessagePack."""

from typing import Any

from msgspec import Struct

from hotlap.engine.selection import Selection
from hotlap.planning.plan import JobOptions, RunSource
from hotlap.store.records import RunRecord
from hotlap.workflow.model import Workflow


class Submission(Struct, frozen=True):
    source: RunSource
    workflows: list[tuple[Workflow, dict[str, Any]]]  # each with its contexts
    selection: Selection
    options: JobOptions
    secrets: dict[str, str]
    is_cold: bool = False


class Fix(Struct, frozen=True):
    """The working tree as it is now, for the failed jobs of a run to go on with."""

    identity: str
    sha: str
    workflow: Workflow
    from_step: str


class LogPosition(Struct, frozen=True):
    """How much of a job's log has been read. A new attempt starts at another time, and anew."""

    started: float
    offset: int = 0


class RunProgress(Struct, frozen=True):
    run: RunRecord
    output: dict[int, list[tuple[int, bytes]]]  # by job: blocks, each with its step
    positions: dict[int, LogPosition]
    unread: list[int]  # the jobs that have more output
    waits: list[tuple[int | None, str]]
