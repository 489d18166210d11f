"""Runs what a request's event would start, on the working tree."""

from typing import Any

from msgspec import Struct

from hotlap.engine.status import combine
from hotlap.events import Conclusion
from hotlap.local.runtime import Runtime, open_runtime
from hotlap.local.user import User
from hotlap.planning.plan import NotStarted
from hotlap.planning.request import RunRequest
from hotlap.store.records import RunRecord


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
    request = RunRequest(event, **options)
    with open_runtime() as runtime:
        return run_request(request, User(), runtime)


def run_request(request: RunRequest, user: User, runtime: Runtime) -> Result:
    # Most modules load only now, while the launcher and then git work on other cores.
    from hotlap.planning.choice import WorkflowChooser

    chooser = WorkflowChooser(request)
    with chooser.tree.look_ahead():  # first, since starting git waits for a free core
        runtime.try_sandbox(chooser.isolation)
        from hotlap.local.driver.session import Session
        from hotlap.local.saved_run import local_run
        from hotlap.local.warm_hint import warm_hint
        from hotlap.planning.working_tree import plan_runs

        session = Session(chooser, user, runtime)
        snapshot = chooser.take_snapshot(session.origin, user.warn)
        plans, others, notes = plan_runs(chooser, snapshot, session.remotes, user.warn)
    runs = []
    if plans:
        runs = session.run([local_run(chooser, snapshot, *one) for one in plans.items()])
        notes += [*session.notes, *session.unused_skips(request)]
        if request.warm is None and not request.refresh and chooser.isolation != "none":
            workflows = (plan.workflow for plan in plans.values())
            notes += warm_hint(zip(workflows, runs, strict=True), chooser.settings)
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
