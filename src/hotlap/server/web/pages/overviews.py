"""The pages that show many runs or jobs at once."""

from collections import defaultdict
from dataclasses import asdict
from typing import Annotated, get_args

from fastapi import APIRouter, Depends, Request, Response

from hotlap.events import Conclusion
from hotlap.server.web import wording
from hotlap.server.web.access import reader
from hotlap.server.web.dependencies import LARGEST, Before, ThisApp
from hotlap.server.web.rendering import page
from hotlap.server.web.views.grid import COMMITS, SIGNS, RowWriter, read_grid
from hotlap.server.web.views.workers import describe_workers
from hotlap.store.search import (
    RunFilter,
    distinct_values,
    filter_runs,
    find_ref,
    jobs_of_runs,
    newest_repository,
    recent_refs,
)

router = APIRouter(dependencies=[Depends(reader)], include_in_schema=False)
_RUNS = 40


@router.get("/")
@router.get("/runs")
def runs(
    request: Request,
    app: ThisApp,
    wanted: Annotated[RunFilter, Depends()],
    before: Before = LARGEST,
) -> Response:
    database = app.database
    app.recover()
    found = filter_runs(database, wanted, _RUNS + 1, before)
    states = defaultdict(list)
    for run, name, conclusion, started in jobs_of_runs(database, [run.id for run in found]):
        states[run].append((name, wording.state_of(conclusion, started)))
    return page(
        request,
        "runs",
        runs=found[:_RUNS],
        jobs=states,
        has_more=len(found) > _RUNS,
        is_older=before < LARGEST,
        wanted=wanted,
        query={name: value for name, value in asdict(wanted).items() if value},
        repositories=distinct_values(database, "repository"),
        workflows=distinct_values(database, "workflow"),
        events=distinct_values(database, "event"),
        refs=recent_refs(database),
        statuses=("in_progress", *get_args(Conclusion)),
    )


@router.get("/grid")
def grid(
    request: Request,
    app: ThisApp,
    repository: str = "",
    branch: str = "",
    job: str = "",
    merged: bool = False,
    before: Before = LARGEST,
) -> Response:
    database = app.database
    repository = repository or newest_repository(database)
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
        repositories=distinct_values(database, "repository"),
        refs=recent_refs(database),
    )


@router.get("/workers")
def workers(request: Request, app: ThisApp) -> Response:
    return page(
        request,
        "workers",
        workers=describe_workers(app),
        waiting=app.service.waiting(),
        troubles=app.service.troubles(),
        deliveries=app.service.inbox.recent(20),
    )
