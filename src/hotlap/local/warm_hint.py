"""Mentions `--warm` after a run whose jobs spent long on their set-up."""

from collections.abc import Iterable

from hotlap.common.formatting import duration
from hotlap.config import Settings
from hotlap.store.records import JobRecord, RunRecord, StepRecord
from hotlap.workflow.model import Step, Workflow

_THRESHOLDS = 10  # how many times longer than a layer's least the set-up must have taken


def warm_hint(runs: Iterable[tuple[Workflow, RunRecord]], settings: Settings) -> list[str]:
    least = _THRESHOLDS * settings.warm_threshold
    slow = ((workflow, job) for workflow, run in runs for job in run.jobs if _took(job) > least)
    seconds = max((_set_up_seconds(*one) for one in slow), default=0)
    if seconds <= least or settings.warm or any(runner.warm for runner in settings.runners):
        return []
    return [f"setting up took {duration(seconds)}; with --warm, later runs reuse that work"]


def _set_up_seconds(workflow: Workflow, job: JobRecord) -> float:
    from hotlap.runner.steps.last_script import last_script

    own = [one for one in job.steps if one.name != "Set up job"]
    before = own[: last_script(_steps_of(workflow, job.id), {"matrix": job.matrix}) or 0]
    return sum(_took(step) for step in before if step.outcome == "success")


def _steps_of(workflow: Workflow, job_id: str) -> tuple[Step, ...]:
    """The id of a called workflow's job follows its caller's."""
    own_id, _, inner = job_id.partition("/")
    if (job := workflow.jobs.get(own_id)) is None:
        return ()
    return _steps_of(job.call.workflow, inner) if job.call and job.call.workflow else job.steps


def _took(record: JobRecord | StepRecord) -> float:
    return record.finished - record.started if record.started and record.finished else 0
