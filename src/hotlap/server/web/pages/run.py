"""A run's page, and the parts that a job's page shares: what waits, where it ran, why it failed."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Depends, Request, Response

from hotlap.server.scheduling.waiting import Waiting
from hotlap.server.web.access import reader
from hotlap.server.web.dependencies import AppState, ThisApp, ThisRun
from hotlap.server.web.rendering import page
from hotlap.server.web.views.failures import by_cause, diagnose_jobs, gather_annotations, is_quick
from hotlap.server.web.views.graph import WIDTH, lay_out
from hotlap.server.web.views.timeline import Timeline
from hotlap.store.files.artifacts import list_artifacts
from hotlap.store.history import identity_of, list_run_attempts
from hotlap.store.records import JobRecord, RunRecord
from hotlap.store.server.attempts import Attempt, attempts_of_run
from hotlap.store.tests.queries import failures_of_run

router = APIRouter(dependencies=[Depends(reader)], include_in_schema=False)
_SUMMARY_CHARACTERS = 30_000  # for the whole page; the rest are on their jobs' pages


@dataclass(frozen=True)
class Scheduling:
    waiting: list[Waiting]
    attempts: list[Attempt]
    can_rerun: bool  # A local run is repeated in its working tree, by `hotlap rerun`.


@router.get("/runs/{run}")
def show_run(request: Request, app: ThisApp, record: ThisRun) -> Response:
    return page(
        request,
        "run",
        run=record,
        scheduling=read_scheduling(app, record.id),
        graph=lay_out(record.jobs),
        node_width=WIDTH,
        timeline=Timeline(record),
        artifacts=list_artifacts(app.database, record.id),
        run_attempts=list_run_attempts(app.database, record.id),
        summaries=_summaries(record),
        **findings(request, app, record, record.jobs),
    )


def _summaries(run: RunRecord) -> dict[int, list[str]]:
    """For each job that has any. They are left out if there is no room."""
    shown, room = {}, _SUMMARY_CHARACTERS
    for job in run.jobs:
        if texts := [step.summary for step in job.steps if step.summary]:
            size = sum(map(len, texts))
            shown[job.number], room = (texts, room - size) if size <= room else ([], room)
    return shown


def read_scheduling(app: AppState, run: int) -> Scheduling:
    can_rerun = app.service.journal.has_plan(run)
    return Scheduling(app.service.waiting(run), attempts_of_run(app.database, run), can_rerun)


def is_refresh(request: Request) -> bool:
    return "hotlap-refresh" in request.headers


def findings(
    request: Request, app: AppState, run: RunRecord, jobs: list[JobRecord]
) -> dict[str, Any]:
    """Long logs are not read for a page's first showing. It refreshes at once instead."""
    is_deferred = not is_refresh(request) and not is_quick(app, run, jobs)
    numbers = {job.number for job in jobs}
    return {
        "causes": [] if is_deferred else by_cause(diagnose_jobs(app, run, jobs)),
        "is_deferred": is_deferred,
        "annotations": gather_annotations(jobs),
        "identity": identity_of(app.database, run.id),
        "failed_tests": [
            one for one in failures_of_run(app.database, run.id) if one.job in numbers
        ],
    }
