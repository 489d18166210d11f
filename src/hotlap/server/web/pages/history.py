"""The pages of tests and benchmarks."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from hotlap.bench.history.records import list_series
from hotlap.bench.results import LATENCY
from hotlap.server.web.access import reader
from hotlap.server.web.dependencies import ThisApp
from hotlap.server.web.rendering import page
from hotlap.server.web.views.benchmarks import Chart, read_trend
from hotlap.store.benchmarks import refs_with_results
from hotlap.store.search import USUAL_REFS, choose_identity, list_identities
from hotlap.store.tests.queries import DAYS, flaky_tests, history_of, slow_tests, tests_named

router = APIRouter(dependencies=[Depends(reader)], include_in_schema=False)
_TESTS = 30
_CHARTS = 8
_POINTS = 200


@router.get("/tests")
def tests(request: Request, app: ThisApp, repository: str = "", test: str = "") -> Response:
    """With `test`, that test's history, or the tests that have it in their names."""
    database = app.database
    identity = choose_identity(database, "reports", repository)
    named = tests_named(database, identity, test.strip(), limit=_TESTS) if test else []
    return page(
        request,
        "tests",
        identity=identity,
        identities=list_identities(database, "reports"),
        test=test,
        named=named,
        history=history_of(database, identity, named[0], limit=100) if len(named) == 1 else [],
        flaky=[] if test else flaky_tests(database, identity, limit=_TESTS),
        slow=[] if test else slow_tests(database, identity, limit=_TESTS),
        days=DAYS,
    )


@router.get("/benchmarks")
def benchmarks(
    request: Request,
    app: ThisApp,
    repository: str = "",
    ref: str = "",
    metric: str = "",
    q: str = "",
    skip: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    database = app.database
    identity = choose_identity(database, "sweeps", repository)
    refs = refs_with_results(database, identity)
    ref = _first_available(refs, ref, *USUAL_REFS)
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
    return page(
        request,
        "benchmarks",
        charts=[
            (one, Chart([point.value for point in one.points])) for one in trends if one.points
        ],
        query={"repository": identity, "ref": ref, "metric": metric, "q": q},
        identities=list_identities(database, "sweeps"),
        refs=refs[:100],
        metrics=metrics,
        total=len(found),
        skip=skip,
        size=_CHARTS,
    )


def _first_available(choices: list[str], *wanted: str) -> str:
    return next((one for one in (*wanted, *choices) if one in choices), "")
