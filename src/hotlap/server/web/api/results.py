"""Reads the history of tests and benchmarks."""

from typing import Annotated

from fastapi import HTTPException, Query, Response

from hotlap.bench.history.records import Series, list_series
from hotlap.server.web.api.openapi import READ, api_router, reply, returning
from hotlap.server.web.dependencies import Number, RunId, ThisApp
from hotlap.server.web.views.benchmarks import Trend, read_trend
from hotlap.store.benchmarks import identity_and_ref_of_series
from hotlap.store.search import choose_identity
from hotlap.store.tests import queries
from hotlap.store.tests.records import Entry, Failure, Flaky, Slow

router = api_router("Tests and benchmarks")
Limit = Annotated[int, Query(ge=1, le=1000)]


@router.get("/runs/{run}/tests", dependencies=READ, responses=returning(list[Failure]))
def list_failed_tests(app: ThisApp, run: RunId) -> Response:
    """Each is marked as new, known to be flaky, or failing on the default branch too."""
    return reply(queries.failures_of_run(app.database, run))


@router.get("/tests/flaky", dependencies=READ, responses=returning(list[Flaky]))
def list_flaky_tests(app: ThisApp, repository: str = "", limit: Limit = 100) -> Response:
    identity = choose_identity(app.database, "reports", repository)
    return reply(queries.flaky_tests(app.database, identity, limit=limit))


@router.get("/tests/slow", dependencies=READ, responses=returning(list[Slow]))
def list_slow_tests(app: ThisApp, repository: str = "", limit: Limit = 100) -> Response:
    identity = choose_identity(app.database, "reports", repository)
    return reply(queries.slow_tests(app.database, identity, limit=limit))


@router.get("/tests/history", dependencies=READ, responses=returning(list[Entry]))
def get_test_history(app: ThisApp, test: str, repository: str = "", limit: Limit = 100) -> Response:
    identity = choose_identity(app.database, "reports", repository)
    return reply(queries.history_of(app.database, identity, test, limit=limit))


@router.get("/benchmarks", dependencies=READ, responses=returning(list[Series]))
def list_benchmarks(app: ThisApp, repository: str = "", ref: str | None = None) -> Response:
    """A series is one metric of one cell, on one ref and one kind of hardware."""
    identity = choose_identity(app.database, "sweeps", repository)
    return reply(list_series(app.database, identity, ref))


@router.get("/benchmarks/{series}", dependencies=READ, responses=returning(Trend))
def get_benchmark(app: ThisApp, series: Number, limit: Limit = 1000) -> Response:
    """Its points, the oldest first, and its lasting steps."""
    if not (owner := identity_and_ref_of_series(app.database, series)):
        raise HTTPException(404, f"there is no series {series}")
    identity, ref = owner
    found = next(one for one in list_series(app.database, identity, ref) if one.id == series)
    return reply(read_trend(app.database, identity, found, limit))
