"""Why a job failed, as `hotlap why --json` prints it."""

from msgspec import Struct

from hotlap.checks.environment.report import Difference


class Cause(Struct, frozen=True):
    kind: str  # such as "test" or "out of memory"; a project's patterns may name others
    line: str  # without colours or a timestamp
    number: int | None = None  # in the step's log or the file; None if it is not from a log
    detail: str = ""  # a second line that adds to it, such as the failed test's exception
    hint: str = ""


class Commit(Struct, frozen=True):
    sha: str
    subject: str


class SourceChange(Struct, frozen=True):
    """The lists hold the first few. They are empty if git no longer has one of the two."""

    before: str
    now: str
    commits: list[Commit] = []
    commit_count: int = 0
    files: list[str] = []
    file_count: int = 0


class Changes(Struct, frozen=True):
    """What differs from the last run in which the job was green."""

    run: int
    source: SourceChange | None  # None if it is the same
    machine: list[Difference]  # devices, drivers, compilers
    packages: list[Difference]
    unknown: list[str]  # "packages" or "driver", if one of the two runs has no record of it


class Diagnosis(Struct, frozen=True):
    job: int
    job_name: str
    step: int | None  # None if the job failed outside its steps
    step_name: str
    cause: Cause
    changes: Changes | None  # None if no kept run has the job green
