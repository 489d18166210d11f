"""Mentions `--warm` after a run whose jobs spent long on their set-up."""

import os
from collections.abc import Iterable

from hotlap.common.formatting import duration
from hotlap.config import Settings
from hotlap.store.records import JobRecord, RunRecord, StepRecord
from hotlap.workflow.model import Job, Workflow

_THRESHOLDS = 10  # how many times longer than a layer's least the set-up must have taken


def warm_hint(runs: Iterable[tuple[Workflow, RunRecord]], settings: Settings) -> list[str]:
    least = _THRESHOLDS * settings.warm_threshold
    slow = ((workflow, job) for workflow, run in runs for job in run.jobs if _took(job) > least)
    seconds = max((_set_up_seconds(*one) for one in slow), default=0)
    is_on = settings.warm or any(runner.warm for runner in settings.runners)
    if seconds <= least or is_on or not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return []
    return [f"setting up took {duration(seconds)}; with --warm, later runs reuse that work"]


def _set_up_seconds(workflow: Workflow, job: JobRecord) -> float:
    """0 for a job that can have no layers."""
    from hotlap.runner.steps.last_script import last_script, may_run
    from hotlap.runner.warm.docker_commands import docker_command

    definition, contexts = _definition(workflow, job.id), {"matrix": job.matrix}
    if definition is None or definition.container or definition.services:
        return 0
    if docker_command(step for step in definition.steps if may_run(step, contexts)):
        return 0
    own = [one for one in job.steps if one.name != "Set up job"]
    before = own[: last_script(definition.steps, contexts) or 0]
    return sum(_took(step) for step in before if step.outcome == "success")


def _definition(workflow: Workflow, job_id: str) -> Job | None:
    """The id of a called workflow's job follows its caller's."""
    own_id, _, inner = job_id.partition("/")
    job = workflow.jobs.get(own_id)
    return _definition(job.call.workflow, inner) if job and job.call and job.call.workflow else job


def _took(record: JobRecord | StepRecord) -> float:
    return record.finished - record.started if record.started and record.finished else 0
