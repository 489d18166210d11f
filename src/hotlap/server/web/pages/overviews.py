"""The pages that show many things at once: runs, commits, workers, usage and benchmarks."""

from collections import defaultdict
from dataclasses import asdict
from typing import Annotated, get_args

from fastapi import APIRouter, Depends, Query, Request, Response

from hotlap.bench.history.records import list_series
from hotlap.bench.results import LATENCY
from hotlap.events import Conclusion
from hotlap.server.web import wording
from hotlap.server.web.access import Visible, reader
from hotlap.server.web.dependencies import LARGEST, Before, Days, ThisApp
from hotlap.server.web.rendering import page
from hotlap.server.web.views.benchmarks import Chart, in_plain_unit, read_trend
from hotlap.server.web.views.grid import COMMITS, SIGNS, RowWriter, read_grid
from hotlap.server.web.views.workers import DayAxis, describe_workers, fleet_totals, whole_queue
from hotlap.store import search
from hotlap.store.benchmarks import refs_with_results
from hotlap.store.server.activity import runs_awaiting_approval
from hotlap.store.usage import usage_by_workflow

router = APIRouter(dependencies=[Depends(reader)], include_in_schema=False)
_RUNS = 40
_WORKERS = 25
_CHARTS = 8
_POINTS = 200


@router.get("/")
@router.get("/runs")
def runs(
    request: Request,
    app: ThisApp,
    only: Visible,
    wanted: Annotated[search.RunFilter, Depends()],
    before: Before = LARGEST,
) -> Response:
    database = app.database
    app.recover()
    found = search.filter_runs(database, wanted, _RUNS + 1, before, only)
    states = defaultdict(list)
    for run, name, conclusion, started in search.jobs_of_runs(database, [run.id for run in found]):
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
        unapproved=runs_awaiting_approval(database),
        repositories=search.distinct_values(database, "repository", only),
        workflows=search.distinct_values(database, "workflow", only),
        events=search.distinct_values(database, "event", only),
        refs=search.recent_refs(database, only),
        statuses=("in_progress", *get_args(Conclusion)),
    )


@router.get("/grid")
def grid(
    request: Request,
    app: ThisApp,
    only: Visible,
    repository: str = "",
    branch: str = "",
    job: str = "",
    merged: bool = False,
    before: Before = LARGEST,
) -> Response:
    database = app.database
    if not repository or not search.is_among(repository, only):
        repository = search.newest_repository(database, only)
    ref = search.find_ref(database, repository, branch)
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
        repositories=search.distinct_values(database, "repository", only),
        refs=search.recent_refs(database, only),
    )


@router.get("/workers")
def workers(request: Request, app: ThisApp, skip: Annotated[int, Query(ge=0)] = 0) -> Response:
    return page(
        request,
        "workers",
        workers=describe_workers(app, slice(skip, skip + _WORKERS)),
        totals=fleet_totals(app),
        skip=skip,
        size=_WORKERS,
        waiting=whole_queue(app),
        day=DayAxis(),
        pools=[pool.status for pool in app.service.scheduler.pools],
        troubles=app.service.troubles(),
        deliveries=app.service.inbox.recent(20),
    )


@router.get("/usage")
def usage(request: Request, app: ThisApp, only: Visible, days: Days = 7) -> Response:
    return page(request, "usage", days=days, rows=usage_by_workflow(app.database, days, only))


@router.get("/benchmarks")
def benchmarks(
    request: Request,
    app: ThisApp,
    only: Visible,
    repository: str = "",
    ref: str = "",
    metric: str = "",
    q: str = "",
    skip: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    database = app.database
    identity = search.choose_identity(database, "sweeps", repository, only)
    refs = refs_with_results(database, identity)
    ref = _first_available(refs, ref, *search.USUAL_REFS)
    everything = list_series(database, identity, ref)
    metrics = sorted({one.metric for one in everything})
    metric = _first_available(metrics, metric, LATENCY)
    found = [
        one
        for one in everything
        if one.metric == metric
        and all(word in f"{one.cell} {one.hardware}".lower() for word in q.lower().split())
    ]
    trends = [read_trend(database, identity, one, _POINTS) for one in found[skip : skip + _CHARTS]]
    shown = (in_plain_unit(one) for one in trends if one.points)
    charts = [(one, Chart([point.value for point in one.points])) for one in shown]
    return page(
        request,
        "benchmarks",
        charts=charts,
        query={"repository": identity, "ref": ref, "metric": metric, "q": q},
        identities=search.list_identities(database, "sweeps", only),
        refs=refs[:100],
        metrics=metrics,
        total=len(found),
        skip=skip,
        size=_CHARTS,
    )


def _first_available(choices: list[str], *wanted: str) -> str:
    return next((one for one in (*wanted, *choices) if one in choices), "")
