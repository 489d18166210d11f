"""Runs what a request's event would start, on the working tree."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from msgspec import Struct

from hotlap.engine.status import combine
from hotlap.events import Conclusion
from hotlap.local.saved_run import local_run
from hotlap.local.user import User
from hotlap.planning.choice import WorkflowChooser
from hotlap.planning.request import RunRequest
from hotlap.planning.working_tree import NotStarted, plan_runs
from hotlap.sandbox.launcher import Launcher
from hotlap.store.database import Database
from hotlap.store.processes import ProcessLock, hold_process_lock
from hotlap.store.records import RunRecord
from hotlap.worker.state import open_state


class Result(Struct, frozen=True):
    event: str
    conclusion: Conclusion  # "skipped" if nothing started
    partial: bool  # whether some job could not run on this machine
    interrupted: bool
    runs: list[RunRecord]
    not_started: list[NotStarted]
    notes: list[str]


def run(event: str | None = None, **options: Any) -> Result:
    """Runs what the event would start, on the working tree. A failed run is not an exception."""
    return run_request(RunRequest(event, **options), User())


def run_request(request: RunRequest, user: User) -> Result:
    with open_runtime() as parts:
        chooser = WorkflowChooser(request)
        chooser.tree.look_ahead()
        # The runner loads only now, while git and the launcher work on other cores.
        from hotlap.local.driver.session import Session

        session = Session(chooser, user, *parts)
        snapshot = chooser.take_snapshot(session.origin)
        plans, others, notes = plan_runs(chooser, snapshot, session.remotes, user.warn)
        runs = []
        if plans:
            runs = session.run([local_run(chooser, snapshot, *one) for one in plans.items()])
            notes += [*session.notes, *session.unused_skips()]
        return result_of(chooser.event, runs, others, notes, interrupted=session.interrupted)


def result_of(
    event: str,
    runs: list[RunRecord],
    not_started: list[NotStarted],
    notes: list[str],
    *,
    interrupted: bool,
) -> Result:
    conclusion = combine(run.conclusion or "interrupted" for run in runs)
    partial = any(run.partial for run in runs)
    return Result(event, conclusion, partial, interrupted, runs, not_started, notes)


@contextmanager
def open_runtime() -> Iterator[tuple[Launcher, Database, ProcessLock]]:
    """What every command that runs jobs needs."""
    # The launcher comes first, so that it starts up beside all that follows.
    with (
        closing(Launcher(reuses=True)) as launcher,
        open_state() as database,
        hold_process_lock(database) as process,
    ):
        yield launcher, database, process
