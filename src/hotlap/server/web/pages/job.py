"""A job's page, and the parts of its log that the page fetches."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from hotlap.server.web.access import reader
from hotlap.server.web.dependencies import LARGEST, ThisApp, ThisJob, ThisLog, ThisRun
from hotlap.server.web.logs.search import search
from hotlap.server.web.logs.window import Window
from hotlap.server.web.pages.run import findings, is_refresh, read_scheduling
from hotlap.server.web.rendering import page
from hotlap.store.records import JobRecord

router = APIRouter(
    prefix="/runs/{run}/jobs/{job}", dependencies=[Depends(reader)], include_in_schema=False
)
Line = Annotated[int, Query(ge=1)]
_HITS = 100


@router.get("")
def show_job(
    request: Request,
    app: ThisApp,
    run_record: ThisRun,
    record: ThisJob,
    log: ThisLog,
) -> Response:
    windows = {step.number: Window(log.step(step.number)) for step in record.steps}
    opened = _worth_opening(record, windows)
    return page(
        request,
        "job",
        run=run_record,
        job=record,
        scheduling=read_scheduling(app, run_record.id),
        windows=windows,
        opened=opened,
        filled=[] if is_refresh(request) else opened,
        **findings(request, app, run_record, [record]),
    )


@router.get("/steps/{step}")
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


@router.get("/search")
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


def _worth_opening(job: JobRecord, windows: dict[int, Window]) -> list[int]:
    """Those that are running or went wrong, or else the one with the most to say."""
    notable = [step.number for step in job.steps if step.outcome not in ("success", "skipped")]
    longest = sorted(windows, key=lambda step: windows[step].end)[-1:]
    return notable[:3] or (longest if job.conclusion else [])
