"""Says what a request would run, without running or fetching anything."""

from typing import Any

from msgspec import Struct

from hotlap.devices.hardware import Hardware
from hotlap.devices.matching import Match
from hotlap.engine.preview import JobPreview, preview
from hotlap.engine.spec import RunsOn
from hotlap.local.requirements import Missing, Requirements
from hotlap.planning.choice import WorkflowChoice, WorkflowChooser
from hotlap.planning.notes import request_notes
from hotlap.planning.platforms import why_unavailable
from hotlap.planning.request import RunRequest
from hotlap.source.change import NO_COMMIT
from hotlap.source.remotes import Remotes
from hotlap.worker.capacity import WorkerCapacity


class PlannedJob(Struct, frozen=True):
    id: str
    name: str
    matrix: dict[str, Any] | None
    runs_on: list[str]
    needs: list[str]
    devices: str | None  # what it would lease
    unavailable: str | None  # why this machine cannot run it
    notes: list[str]


class PlannedWorkflow(Struct, frozen=True):
    path: str
    name: str
    triggered: bool
    reason: str
    jobs: list[PlannedJob]
    missing: list[Missing]  # what its jobs will need that is not here
    problems: list[str]


class Plan(Struct, frozen=True):
    event: str
    workflows: list[PlannedWorkflow]
    valid: bool  # False if a mistake in a workflow would stop the run
    notes: list[str]


def plan(event: str | None = None, **options: Any) -> Plan:
    """What `run` would start with the same arguments, and why."""
    return plan_request(RunRequest(event, **options))


def plan_request(request: RunRequest) -> Plan:
    chooser = WorkflowChooser(request)
    chooser.problems.raise_errors()
    change = chooser.change(chooser.tree.status.head or NO_COMMIT, chooser.tree.root)
    remotes = Remotes(chooser.settings.home, chooser.tree.server_url, offline=True)
    choices = chooser.choose(change, remotes.load_kept_workflow, unfiltered_files=False)
    hardware = Hardware(chooser.settings.devices)
    capacity = WorkerCapacity.here(
        hardware, chooser.settings.runners, request.platforms, cpu=request.cpu
    )
    needs = Requirements(chooser, capacity)
    workflows = [_planned_workflow(choice, chooser, needs, capacity) for choice in choices]
    notes = list(request_notes(chooser, change, [choice for choice in choices if choice.triggered]))
    notes += hardware.found.warnings
    return Plan(chooser.event, workflows, not any(choice.blocks for choice in choices), notes)


def _planned_workflow(
    choice: WorkflowChoice, chooser: WorkflowChooser, needs: Requirements, capacity: WorkerCapacity
) -> PlannedWorkflow:
    jobs, missing = [], []
    if choice.workflow:
        previews = preview(choice.workflow, choice.contexts, chooser.request.selection)
        jobs = [_planned_job(job, capacity) for job in previews]
        platforms = chooser.request.platforms
        running = (job for job in previews if not job.skipped and not job.left_out)
        here = [job for job in running if not why_unavailable(job.runs_on or RunsOn(), platforms)]
        missing = needs.missing(choice.workflow, here) if choice.triggered else []
    name = choice.workflow.name if choice.workflow else choice.path
    problems = [str(mistake) for mistake in choice.mistakes]
    return PlannedWorkflow(
        choice.path, name, choice.triggered, choice.reason, jobs, missing, problems
    )


def _planned_job(preview: JobPreview, capacity: WorkerCapacity) -> PlannedJob:
    runs_on, notes = preview.runs_on, [preview.unknown] if preview.unknown else []
    if preview.skipped:
        notes = [f"skipped, as {preview.skipped}"]
    elif (preview.job.permissions or {}).get("id-token") == "write":
        notes.append("it may ask for an OIDC token, which only GitHub can give")
    match = capacity.fit(runs_on) if runs_on else Match()
    return PlannedJob(
        id=preview.id,
        name=preview.name,
        matrix=preview.matrix,
        runs_on=list(runs_on.names) if runs_on else [],
        needs=list(preview.needs),
        devices=match.summary or None,
        unavailable=preview.left_out or match.unavailable or None,
        notes=[*notes, *filter(None, [match.note])],
    )
