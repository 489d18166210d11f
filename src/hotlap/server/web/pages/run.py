"""The pages of a run and of its jobs, and the parts of a log that a job's page fetches."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from hotlap.server.scheduling.scheduler import Waiting
from hotlap.server.web.access import caller_of, reader
from hotlap.server.web.dependencies import LARGEST, AppState, ThisApp, ThisJob, ThisLog, ThisRun
from hotlap.server.web.logs.index import search
from hotlap.server.web.logs.window import Window
from hotlap.server.web.rendering import page
from hotlap.server.web.views.approvals import Approval, list_approvals
from hotlap.server.web.views.failures import by_cause, diagnose_jobs, gather_annotations, is_quick
from hotlap.server.web.views.run_layout import WIDTH, Timeline, lay_out
from hotlap.server.web.views.workers import whole_queue
from hotlap.store.files.artifacts import list_artifacts
from hotlap.store.files.logs import is_log_cut
from hotlap.store.history import cancellation_of, identity_of, inputs_of, list_run_attempts
from hotlap.store.records import JobRecord, RunRecord
from hotlap.store.server.attempts import Attempt, attempts_of_run
from hotlap.store.tests.queries import failures_of_run

router = APIRouter(dependencies=[Depends(reader)], include_in_schema=False)
_SUMMARY_CHARACTERS = 30_000  # for the whole page; the rest are on their jobs' pages
_JOB = "/runs/{run}/jobs/{job}"
Line = Annotated[int, Query(ge=1)]
_HITS = 100
_REFRESH = "hotlap-refresh"  # the header of a page that fetches itself again


@dataclass(frozen=True)
class Scheduling:
    waiting: list[Waiting]
    attempts: list[Attempt]
    can_rerun: bool  # A local run is repeated in its working tree, by `hotlap rerun`.
    approvals: list[Approval]
    cancellations: int
    cancelled_by: str


@router.get("/runs/{run}")
def show_run(request: Request, app: ThisApp, record: ThisRun) -> Response:
    return page(
        request,
        "run",
        graph=lay_out(record.jobs),
        node_width=WIDTH,
        timeline=Timeline(record),
        artifacts=list_artifacts(app.database, record.id),
        run_attempts=list_run_attempts(app.database, record.id),
        summaries=_summaries(record),
        inputs=inputs_of(app.database, record.id),
        **_shared_parts(request, app, record, record.jobs),
    )


@router.get(_JOB)
def show_job(
    request: Request, app: ThisApp, run_record: ThisRun, record: ThisJob, log: ThisLog
) -> Response:
    windows = {step.number: Window(log.step(step.number)) for step in record.steps}
    opened = _worth_opening(record, windows)
    return page(
        request,
        "job",
        job=record,
        windows=windows,
        opened=opened,
        is_cut=is_log_cut(app.database, run_record.id, record.number),
        filled=[] if _REFRESH in request.headers else opened,
        **_shared_parts(request, app, run_record, [record]),
    )


@router.get(f"{_JOB}/steps/{{step}}")
def show_lines(
    request: Request,
    log: ThisLog,
    step: int,
    start: Line = 1,
    stop: Line = LARGEST,
    focus: Line = LARGEST,
) -> Response:
    window = Window(log.step(step))
    response = page(request, "lines", step=step, rows=window.rows(start, stop, focus))
    response.headers["Hotlap-End"] = str(window.end)
    return response


@router.get(f"{_JOB}/search")
def show_hits(
    request: Request,
    record: ThisJob,
    log: ThisLog,
    q: Annotated[str, Query(min_length=1, max_length=500)],
    skip: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    hits = search(log, q, _HITS + 1, skip)
    steps = {step.number: step.name for step in record.steps}
    more = len(hits) > _HITS
    return page(request, "hits", text=q, hits=hits[:_HITS], skip=skip, has_more=more, steps=steps)


def _summaries(run: RunRecord) -> dict[int, list[str]]:
    """For each job that has any. They are left out if there is no room."""
    shown, room = {}, _SUMMARY_CHARACTERS
    for job in run.jobs:
        if texts := [step.summary for step in job.steps if step.summary]:
            size = sum(map(len, texts))
            shown[job.number], room = (texts, room - size) if size <= room else ([], room)
    return shown


def _shared_parts(
    request: Request, app: AppState, run: RunRecord, jobs: list[JobRecord]
) -> dict[str, Any]:
    """Long logs are not read for a page's first showing. It refreshes at once instead."""
    is_deferred = _REFRESH not in request.headers and not is_quick(app, run, jobs)
    numbers, failures = {job.number for job in jobs}, failures_of_run(app.database, run.id)
    caller = None if _REFRESH in request.headers else caller_of(request)
    return {
        "run": run,
        "problem": app.problems.pop(caller.session, "") if caller else "",
        "scheduling": _scheduling(app, run),
        "causes": [] if is_deferred else by_cause(diagnose_jobs(app, run, jobs)),
        "is_deferred": is_deferred,
        "annotations": gather_annotations(jobs),
        "identity": identity_of(app.database, run.id),
        "failed_tests": [one for one in failures if one.job in numbers],
    }


def _scheduling(app: AppState, run: RunRecord) -> Scheduling:
    journal, waiting = app.service.journal, whole_queue(app, run.id)
    has_plan = journal.has_plan(run.id)
    is_from_fork = has_plan and not run.conclusion and journal.plan(run.id).trust == "fork"
    return Scheduling(
        waiting,
        attempts_of_run(app.database, run.id),
        has_plan,
        list_approvals(run, waiting, is_from_fork),
        *cancellation_of(app.database, run.id),
    )


def _worth_opening(job: JobRecord, windows: dict[int, Window]) -> list[int]:
    """Those that are running or went wrong, or else the one with the most to say."""
    notable = [step.number for step in job.steps if step.outcome not in ("success", "skipped")]
    longest = sorted(windows, key=lambda step: windows[step].end)[-1:]
    return notable[:3] or (longest if job.conclusion else [])
