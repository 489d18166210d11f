"""Reads the history of tests and benchmarks."""

from typing import Annotated

from fastapi import HTTPException, Query, Response

from hotlap.bench.history.records import Series, list_series
from hotlap.server.web.api.replies import READ, api_router, giving, reply
from hotlap.server.web.lookups import Number, RunId
from hotlap.server.web.site import ThisSite
from hotlap.server.web.views.identities import choose_identity
from hotlap.server.web.views.trends import Trend, read_trend
from hotlap.store.tests import queries
from hotlap.store.tests.records import Entry, Failure, Flaky, Slow

router = api_router("Tests and benchmarks")
Limit = Annotated[int, Query(ge=1, le=1000)]


@router.get("/runs/{run}/tests", dependencies=READ, responses=giving(list[Failure]))
def list_failed_tests(site: ThisSite, run: RunId) -> Response:
    """Each is marked as new, known to be flaky, or failing on the default branch too."""
    return reply(queries.failures_of_run(site.database, run))


@router.get("/tests/flaky", dependencies=READ, responses=giving(list[Flaky]))
def list_flaky_tests(site: ThisSite, repository: str = "", limit: Limit = 100) -> Response:
    identity = choose_identity(site.database, "reports", repository)
    return reply(queries.flaky_tests(site.database, identity, limit=limit))


@router.get("/tests/slow", dependencies=READ, responses=giving(list[Slow]))
def list_slow_tests(site: ThisSite, repository: str = "", limit: Limit = 100) -> Response:
    identity = choose_identity(site.database, "reports", repository)
    return reply(queries.slow_tests(site.database, identity, limit=limit))


@router.get("/tests/history", dependencies=READ, responses=giving(list[Entry]))
def get_test_history(
    site: ThisSite, test: str, repository: str = "", limit: Limit = 100
) -> Response:
    identity = choose_identity(site.database, "reports", repository)
    return reply(queries.history_of(site.database, identity, test, limit=limit))


@router.get("/benchmarks", dependencies=READ, responses=giving(list[Series]))
def list_benchmarks(site: ThisSite, repository: str = "", ref: str | None = None) -> Response:
    """A series is one metric of one cell, on one ref and one kind of hardware."""
    identity = choose_identity(site.database, "sweeps", repository)
    return reply(list_series(site.database, identity, ref))


@router.get("/benchmarks/{series}", dependencies=READ, responses=giving(Trend))
def get_benchmark(site: ThisSite, series: Number, limit: Limit = 1000) -> Response:
    """Its points, the oldest first, and its lasting steps."""
    for identity, ref in site.database.rows(
        "SELECT identity, ref FROM series WHERE id = ?", series
    ):
        found = next(one for one in list_series(site.database, identity, ref) if one.id == series)
        return reply(read_trend(site.database, identity, found, limit))
    raise HTTPException(404, f"there is no series {series}")
