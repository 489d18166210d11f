"""What routes ask for: the service and the store, and the run, job or log that a path names."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, TypeVar

from fastapi import Depends, HTTPException, Path, Query, Request

from hotlap.server.service import Service
from hotlap.server.web.access import Visible
from hotlap.server.web.guesses import GuessLimiter
from hotlap.server.web.logs.index import LogIndex, index_of
from hotlap.server.web.sent_forms import SentForms
from hotlap.store.access import AccessToken, TokenUses, find_token
from hotlap.store.connections import unless_locked
from hotlap.store.files.logs import JobLog
from hotlap.store.history import has_job, job_started, read_run
from hotlap.store.records import JobRecord, RunRecord
from hotlap.store.search import has_run
from hotlap.worker.state import recover

LARGEST = 2**63 - 1  # that SQLite can compare
Number = Annotated[int, Path(ge=0, le=LARGEST)]
Before = Annotated[int, Query(ge=1, le=LARGEST, description="Only what has a lower id.")]
Days = Annotated[int, Query(ge=1, le=366)]
_T = TypeVar("_T")


class AppState:
    """No route may use `database` on the event loop.

    Routes that read are plain functions. They run in threads, each with its own connection, so they
    wait for no writer and hold up no webhook or job.
    """

    def __init__(self, service: Service) -> None:
        self.service = service
        self.home = service.database.home
        self.token_uses = TokenUses()
        self.database = service.database
        self.sent_forms = SentForms()
        self.problems: dict[str, str] = {}  # for the next page of a run, by session
        self._guesses = GuessLimiter()
        self._lookups = ThreadPoolExecutor(1, "lookups")

    @property
    def repositories(self) -> list[str]:
        return [one.name for one in self.service.settings.repositories]

    def repository_named(self, repository: str) -> str:
        """The name as it is configured. It is an error if there is none."""
        return self.service.settings.repository(repository).name

    def find_token(self, request: Request, secret: str) -> AccessToken | None:
        return self._guesses.check(request, secret.strip(), partial(find_token, self.database))

    async def look_up(self, query: Callable[[], _T]) -> _T:
        """Runs a quick read in a thread apart, where it cannot queue behind slow pages."""
        return await asyncio.get_running_loop().run_in_executor(self._lookups, query)

    def recover(self) -> None:
        """Closes the runs of killed processes, which would otherwise seem to go on for ever."""
        with unless_locked(self.database):
            recover(self.database)


async def _app(request: Request) -> AppState:
    app: AppState = request.app.state.shared
    return app


ThisApp = Annotated[AppState, Depends(_app)]


def _run_id(app: ThisApp, run: Number, only: Visible) -> int:
    app.recover()
    if not has_run(app.database, run, only):
        raise HTTPException(404, f"there is no run {run}; it may have been dropped to make room")
    return run


RunId = Annotated[int, Depends(_run_id)]


def _run(app: ThisApp, run: RunId) -> RunRecord:
    return read_run(app.database, run)


ThisRun = Annotated[RunRecord, Depends(_run)]


def _job(record: ThisRun, job: Number) -> JobRecord:
    if found := next((one for one in record.jobs if one.number == job), None):
        return found
    raise HTTPException(404, f"run {record.id} has no job {job}")


ThisJob = Annotated[JobRecord, Depends(_job)]


def _log(app: ThisApp, run: RunId, job: Number) -> LogIndex:
    if not has_job(app.database, run, job):
        raise HTTPException(404, f"run {run} has no job {job}")
    app.service.viewers.note(run)
    return index_of(JobLog(app.home, run, job), job_started(app.database, run, job))


ThisLog = Annotated[LogIndex, Depends(_log)]
