"""A stored run, as the commands and the Python API give it."""

from typing import Any

from msgspec import Struct

from hotlap.events import Annotation, ApiWrite, Conclusion, DeviceUse

# Ends the identity of a run that `hotlap run --remote` sent to a server.
# Work that nobody has reviewed shares no cache, group or history with the repository's own runs.
REMOTE_SUFFIX = "#remote"


class StepRecord(Struct, frozen=True):
    number: int
    name: str
    outcome: Conclusion | None
    conclusion: Conclusion | None
    started: float | None
    finished: float | None
    summary: str
    annotations: list[Annotation]
    script: str = ""  # masked, and only if it failed


class JobRecord(Struct, frozen=True):
    number: int
    id: str
    name: str
    matrix: dict[str, Any] | None
    conclusion: Conclusion | None
    reason: str
    tolerated: bool
    outputs: dict[str, str]
    started: float | None
    finished: float | None
    steps: list[StepRecord]
    notes: list[str]
    devices: list[DeviceUse]
    needs: list[str] = []  # the ids of jobs
    kept_from: int | None = None  # the earlier run whose result this is
    resumed_at: str = ""  # the step at which it went on from an earlier run
    api_writes: list[ApiWrite] = []


class RunRecord(Struct, frozen=True, omit_defaults=True):
    """A run that is still going has no conclusion. Lists of runs leave the jobs out."""

    id: int
    repository: str
    path: str
    workflow: str
    title: str
    number: int
    event: str
    ref: str
    sha: str
    conclusion: Conclusion | None
    reason: str
    partial: bool
    started: float
    finished: float | None
    jobs: list[JobRecord] = []
    attempt: int = 1
    repeats: int | None = None  # the run that `hotlap rerun` was given
    resumed: bool = False  # whether some job's steps did not all run in one go on this commit
    changed: bool = False  # whether its workflow differed from its file
    changes: list[str] = []  # how; lists of runs leave them out
    url: str = ""  # its page on GitHub, if GitHub ran it and this machine had one of its jobs
