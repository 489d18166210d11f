"""Reads the history of tests and benchmarks."""

from typing import Annotated

from fastapi import Depends, HTTPException, Query, Response

from hotlap.bench.history.records import Series, list_series
from hotlap.server.web.access import Visible
from hotlap.server.web.api.openapi import READ, api_router, reply, returning
from hotlap.server.web.dependencies import Number, RunId, ThisApp
from hotlap.server.web.views.benchmarks import Trend, read_trend
from hotlap.store.baselines import BASELINE
from hotlap.store.benchmarks import identity_and_ref_of_series
from hotlap.store.search import choose_identity, list_identities
from hotlap.store.tests import queries
from hotlap.store.tests.records import BrokenTest, Entry, Failure, Flaky, HistoryFilter, Slow

router = api_router("Tests and benchmarks")
Limit = Annotated[int, Query(ge=1, le=1000)]


def _with_tests(app: ThisApp, only: Visible, repository: str = "") -> str:
    return choose_identity(app.database, "reports", repository, only)


WithTests = Annotated[str, Depends(_with_tests)]


@router.get("/runs/{run}/tests", dependencies=READ, responses=returning(list[Failure]))
def list_failed_tests(app: ThisApp, run: RunId) -> Response:
    """Each is marked as new, known to be flaky, or failing on the default branch too."""
    return reply(queries.failures_of_run(app.database, run))


@router.get("/tests/failing", dependencies=READ, responses=returning(list[BrokenTest]))
def list_failing_tests(app: ThisApp, identity: WithTests) -> Response:
    """Those that are red on the default branch, each with its first bad commit."""
    return reply(queries.broken_tests(app.database, identity, BASELINE))


@router.get("/tests/flaky", dependencies=READ, responses=returning(list[Flaky]))
def list_flaky_tests(app: ThisApp, identity: WithTests, limit: Limit = 100) -> Response:
    return reply(queries.flaky_tests(app.database, identity, limit=limit))


@router.get("/tests/slow", dependencies=READ, responses=returning(list[Slow]))
def list_slow_tests(app: ThisApp, identity: WithTests, limit: Limit = 100) -> Response:
    return reply(queries.slow_tests(app.database, identity, limit=limit))


@router.get("/tests/history", dependencies=READ, responses=returning(list[Entry]))
def get_test_history(
    app: ThisApp,
    identity: WithTests,
    test: str,
    wanted: Annotated[HistoryFilter, Depends()],
    limit: Limit = 100,
    skip: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    """Of the test with this id, or else of all that have these words in theirs."""
    names = queries.tests_named(app.database, identity, test, limit=-1) if test.strip() else []
    return reply(queries.search_history(app.database, identity, names, wanted, limit, skip))


@router.get("/benchmarks", dependencies=READ, responses=returning(list[Series]))
def list_benchmarks(
    app: ThisApp, only: Visible, repository: str = "", ref: str | None = None
) -> Response:
    """A series is one metric of one cell, on one ref and one kind of hardware."""
    identity = choose_identity(app.database, "sweeps", repository, only)
    return reply(list_series(app.database, identity, ref))


@router.get("/benchmarks/{series}", dependencies=READ, responses=returning(Trend))
def get_benchmark(app: ThisApp, only: Visible, series: Number, limit: Limit = 1000) -> Response:
    """Its points, the oldest first, and its lasting steps."""
    owner = identity_and_ref_of_series(app.database, series)
    if not owner or owner[0] not in list_identities(app.database, "sweeps", only):
        raise HTTPException(404, f"there is no series {series}")
    identity, ref = owner
    found = next(one for one in list_series(app.database, identity, ref) if one.id == series)
    return reply(read_trend(app.database, identity, found, limit))
