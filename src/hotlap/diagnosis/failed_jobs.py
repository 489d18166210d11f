"""Says why each failed job of a stored run failed, as `hotlap why --json` prints it."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from hotlap.config import CausePattern
from hotlap.diagnosis.causes import Cause, find_cause, kind_of
from hotlap.diagnosis.changes import Changes, changes_since_green
from hotlap.store.database import Database
from hotlap.store.files.logs import JobLog
from hotlap.store.records import JobRecord, RunRecord, StepRecord

_OUT_OF_TIME = "it ran past its limit"


class Diagnosis(Struct, frozen=True):
    job: int
    job_name: str
    step: int | None  # None if the job failed outside its steps
    step_name: str
    cause: Cause
    changes: Changes | None  # None if no kept run has the job green
    script: str = ""  # the step's, masked


def diagnose(
    database: Database,
    run: RunRecord,
    *,
    repository: Path | None = None,
    patterns: Sequence[CausePattern] = (),
) -> list[Diagnosis]:
    """`repository` is a clone or mirror with the commits of runs that keep no snapshot."""
    failed = list(filter(_has_failed, run.jobs))
    changes = changes_since_green(database, run, failed, repository)
    diagnoses = []
    for job in failed:
        step = _failed_step(job)
        cause = _cause(job, JobLog(database.home, run.id, job.number), patterns)
        number, name, script = (step.number, step.name, step.script) if step else (None, "", "")
        diagnoses.append(
            Diagnosis(job.number, job.name, number, name, cause, changes.get(job.number), script)
        )
    return diagnoses


def _has_failed(job: JobRecord) -> bool:
    """A job that was cancelled for the sake of another, or by the user, has not."""
    if job.conclusion is None:  # It is paused, or at its last steps.
        return any(step.conclusion == "failure" for step in job.steps)
    return job.conclusion in ("failure", "interrupted") or job.reason.startswith(_OUT_OF_TIME)


def _cause(job: JobRecord, log: JobLog, patterns: Sequence[CausePattern]) -> Cause:
    step = _failed_step(job)
    if job.conclusion == "interrupted":
        return Cause("infrastructure", job.reason or "Hotlap was stopped before the job ended")
    if job.reason.startswith(_OUT_OF_TIME) and not (step and step.conclusion == "failure"):
        return Cause("timeout", job.reason)
    if step and (cause := find_cause(lambda: _output(log, step.number), patterns)):
        return cause
    line = job.reason or "its log names no cause"
    return Cause(kind_of(line) or "other", line)


def _failed_step(job: JobRecord) -> StepRecord | None:
    """The first that counted: one with continue-on-error concludes as a success."""
    return next((one for one in job.steps if one.conclusion not in ("success", "skipped")), None)


def _output(log: JobLog, step: int) -> Iterator[bytes]:
    blocks = takewhile(lambda entry: entry[0] <= step, log.read_steps())
    return (block for number, block in blocks if number == step)
