"""The pages of tests: which fail, flake or are slow, and one test's history."""

from dataclasses import asdict
from functools import partial
from typing import Annotated, get_args

from fastapi import APIRouter, Depends, Query, Request, Response

from hotlap.server.web.access import Visible, reader
from hotlap.server.web.dependencies import ThisApp
from hotlap.server.web.rendering import page
from hotlap.store import search
from hotlap.store.baselines import BASELINE
from hotlap.store.tests import queries
from hotlap.store.tests.records import Ending, HistoryFilter

router = APIRouter(dependencies=[Depends(reader)], include_in_schema=False)
_LISTED = 30
_PAGE = 100


@router.get("/tests")
def tests(
    request: Request,
    app: ThisApp,
    only: Visible,
    wanted: Annotated[HistoryFilter, Depends()],
    repository: str = "",
    test: str = "",
    skip: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    """With `test`, that test's history, or the tests that have its words in their names."""
    database, test = app.database, test.strip()
    identity = search.choose_identity(database, "reports", repository, only)
    show = partial(
        page,
        request,
        identity=identity,
        identities=search.list_identities(database, "reports", only),
        test=test,
        query={"repository": identity, "test": test} | asdict(wanted),
        skip=skip,
        size=_PAGE,
    )
    if not test:
        failing = queries.broken_tests(database, identity, BASELINE)
        shown = failing[skip : skip + _PAGE]
        return show(
            "tests",
            failing=shown,
            failing_count=len(failing),
            titles=search.titles_of_commits(database, identity, {one.since for one in shown}),
            flaky=queries.flaky_tests(database, identity, limit=_LISTED),
            slow=queries.slow_tests(database, identity, limit=_LISTED),
            days=queries.DAYS,
        )
    if len(named := queries.tests_named(database, identity, test, limit=2)) != 1:
        named = queries.tests_named(database, identity, test, limit=_PAGE + 1, skip=skip)
        return show("test_matches", named=named)
    history = queries.search_history(database, identity, named, wanted, _PAGE + 1, skip)
    return show(
        "test_history",
        name=named[0],
        history=history,
        titles=search.titles_of_commits(database, identity, {one.sha for one in history}),
        configurations=queries.configurations_of(database, identity, named[0]),
        outcomes=(*get_args(Ending), "flaky"),
    )
