"""The pages that show many runs or jobs at once."""

from dataclasses import asdict
from typing import Annotated, get_args

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool

from hotlap.events import Conclusion
from hotlap.server.web import wording
from hotlap.server.web.access import reader
from hotlap.server.web.lookups import LARGEST, Before
from hotlap.server.web.rendering import page
from hotlap.server.web.site import ThisSite
from hotlap.server.web.views.grid import COMMITS, find_ref, read_grid
from hotlap.server.web.views.grid_rows import SIGNS, RowWriter
from hotlap.server.web.views.listing import (
    RunFilter,
    distinct,
    filter_runs,
    job_states,
    recent_refs,
)
from hotlap.server.web.views.workers import describe_workers
from hotlap.worker.state import recover

router = APIRouter(dependencies=[Depends(reader)], include_in_schema=False)
_RUNS = 40


@router.get("/")
@router.get("/runs")
def runs(
    request: Request,
    site: ThisSite,
    wanted: Annotated[RunFilter, Depends()],
    before: Before = LARGEST,
) -> Response:
    database = site.database
    recover(database)
    found = filter_runs(database, wanted, _RUNS + 1, before)
    return page(
        request,
        "runs",
        runs=found[:_RUNS],
        jobs=job_states(database, found),
        has_more=len(found) > _RUNS,
        is_older=before < LARGEST,
        wanted=wanted,
        query={name: value for name, value in asdict(wanted).items() if value},
        repositories=distinct(database, "repository"),
        workflows=distinct(database, "workflow"),
        events=distinct(database, "event"),
        refs=recent_refs(database),
        statuses=("in_progress", *get_args(Conclusion)),
    )


@router.get("/grid")
def grid(
    request: Request,
    site: ThisSite,
    repository: str = "",
    branch: str = "",
    job: str = "",
    merged: bool = False,
    before: Before = LARGEST,
) -> Response:
    database = site.database
    newest = database.value("SELECT repository FROM runs ORDER BY id DESC LIMIT 1")
    repository = repository or newest or ""
    ref = find_ref(database, repository, branch)
    found = read_grid(database, repository, ref, before=before, job=job, merged=merged)
    return page(
        request,
        "grid",
        grid=found,
        signs=SIGNS,
        cells_of=RowWriter(found),
        branch=wording.branch(ref),
        has_more=len(found.commits) == COMMITS,
        is_older=before < LARGEST,
        query={"repository": repository, "branch": branch, "job": job, "merged": merged},
        repositories=distinct(database, "repository"),
        refs=recent_refs(database),
    )


@router.get("/workers")
async def workers(request: Request, site: ThisSite) -> Response:
    return await run_in_threadpool(
        page,
        request,
        "workers",
        workers=describe_workers(site.service),
        waiting=site.service.waiting(),
        troubles=site.service.troubles(),
        deliveries=site.service.inbox.recent(20),
    )
