"""The runs that `hotlap runner --remote` asks for, each of which is one of GitHub's runners.

Such a run is queued, placed and cancelled like any other. For the database's thread.
"""

import asyncio
import json
import time

from msgspec import Struct, field

from hotlap.common.errors import HotlapError
from hotlap.planning.plan import RunPlan, RunSource
from hotlap.server.service import Service
from hotlap.store.commits import add_commits
from hotlap.store.github_runs import enter_github_job
from hotlap.store.history import read_run
from hotlap.store.server.attempts import KILL, Attempt, attempts_of_run
from hotlap.worker.github_runner.job import GitHubJob
from hotlap.worker.github_runner.messages import (
    RunnerOrder,
    RunnerProgress,
    RunnerRequest,
    RunnerState,
)
from hotlap.workflow.parser import parse_workflow

_IDENTITY = "GitHub's runners"  # in place of a repository's, until the runner has a job
_SILENCE_SECONDS = 60


class _Exchange(Struct):
    heard: float = field(default_factory=time.monotonic)  # from `hotlap runner`
    order: RunnerOrder | None = None
    attempt: int = 0  # the one that the state is of
    state: RunnerState = RunnerState()


class GitHubRunners:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._exchanges: dict[int, _Exchange] = {}  # by run

    def begin(self, request: RunnerRequest) -> int:
        return self._service.begin_durably([_plan(request)])[0]

    def take_order(self, run: int, order: RunnerOrder) -> RunnerProgress:
        service = self._service
        exchange = self._exchange(run)
        if order.stop > (exchange.order.stop if exchange.order else 0):
            service.runs.cancel(run, order.reason, kill=order.stop == KILL)
        exchange.heard, exchange.order = time.monotonic(), order
        attempts = {one.id: one for one in attempts_of_run(service.database, run)}
        registered, reporting = attempts.get(order.attempt), attempts.get(exchange.attempt)
        if registered and registered.outcome == "lost":  # A registration serves only once.
            service.runs.end_now(run, "failure", registered.reason)
        record = read_run(service.database, run)
        is_ready = exchange.state.is_ready and reporting and not reporting.outcome
        return RunnerProgress(
            ready_attempt=exchange.attempt if is_ready else 0,
            has_job=exchange.state.has_job or bool(record.url),
            waits_for=next((one.reason for one in service.waiting(run)), ""),
            conclusion=record.conclusion,
            reason=next((job.reason for job in record.jobs if job.reason), record.reason),
        )

    def take_state(self, attempt: Attempt, state: RunnerState) -> RunnerOrder | None:
        exchange = self._exchange(attempt.run)
        exchange.attempt, exchange.state = attempt.id, state
        order = exchange.order
        return order if order and order.attempt in (0, attempt.id) else None

    def enter_job(self, attempt: Attempt, job: GitHubJob) -> None:
        self._exchange(attempt.run)
        database = self._service.database
        with database.transaction():
            enter_github_job(database, attempt.run, job.describe())
            add_commits(database, job.identity, job.ancestry())

    async def serve(self) -> None:
        while True:
            await asyncio.sleep(_SILENCE_SECONDS / 6)
            await self._service.call(self._end_abandoned)

    def _exchange(self, run: int) -> _Exchange:
        journal = self._service.journal
        if not journal.has_plan(run) or not journal.plan(run).is_github_runner:
            raise HotlapError(f"run {run} is none of GitHub's runners")
        return self._exchanges.setdefault(run, _Exchange())

    def _end_abandoned(self) -> None:
        """One that has a job goes on, since it needs only GitHub."""
        going = dict(self._service.journal.unfinished_runs())
        self._exchanges = {run: one for run, one in self._exchanges.items() if run in going}
        for run in (run for run, identity in going.items() if identity == _IDENTITY):
            exchange = self._exchange(run)
            if time.monotonic() - exchange.heard > _SILENCE_SECONDS and not exchange.state.has_job:
                self._service.runs.end_now(run, "cancelled", "`hotlap runner` has stopped asking")


def _plan(request: RunnerRequest) -> RunPlan:
    job = {
        "name": "GitHub's runner",
        "runs-on": request.labels,
        "timeout-minutes": request.minutes,
        "steps": [{"run": "exit 1"}],  # A job must have one. The worker starts the runner instead.
    }
    text = json.dumps({"on": "workflow_dispatch", "jobs": {"runner": job}}, ensure_ascii=False)
    github = dict.fromkeys(("ref", "ref_name", "base_ref", "sha", "secret_source"), "") | {
        "repository": _IDENTITY,
        "workflow": request.scale_set,
        "event_name": "workflow_dispatch",
        "event": {},
    }
    return RunPlan(
        source=RunSource(_IDENTITY, _IDENTITY, "", "", "", ()),
        workflow=parse_workflow(text, request.scale_set),
        contexts={"github": github, "vars": {}, "inputs": {}},
        trust="remote",
        is_github_runner=True,
    )
