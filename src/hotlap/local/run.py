"""Runs what a request's event would start, on the working tree."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.engine.status import combine
from hotlap.events import Conclusion
from hotlap.local.runtime import open_runtime
from hotlap.local.saved_run import Recipe, request_options
from hotlap.local.user import User
from hotlap.planning.choice import WorkflowChoice, WorkflowChooser
from hotlap.planning.notes import matrix_mistakes, request_notes
from hotlap.planning.request import RunRequest
from hotlap.source.change import CodeChange
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import Snapshot, publish
from hotlap.store.records import RunRecord


class NotStarted(Struct, frozen=True):
    path: str
    reason: str
    events: list[str]  # those that it runs on
    problems: list[str]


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
        recipes, others, notes = prepare(chooser, snapshot, session.remotes, user.warn)
        runs = []
        if recipes:
            runs = session.carry_out(recipes)
            notes += [*session.set_up.notes, *session.unused_skips()]
        return result_of(chooser.event, runs, others, notes, interrupted=session.interrupted)


def prepare(
    chooser: WorkflowChooser,
    snapshot: Snapshot,
    remotes: Remotes,
    warn: Callable[[str], None] = lambda _: None,
) -> tuple[list[Recipe], list[NotStarted], list[str]]:
    """What is to start, what is not, and notes for the user."""
    change = chooser.change(snapshot.sha, Path(snapshot.origin))
    choices = chooser.choose(change, remotes.load_workflow, unfiltered_files=True)
    started, recipes = _checked(chooser, choices), []
    for mistake in matrix_mistakes(chooser.request.selection, started):
        warn(mistake)
    if started:
        pushed = _pushed_refs(change, started[0])
        publish(chooser.tree, snapshot, pushed)
        recipes = [_recipe(chooser, one, snapshot, pushed) for one in started]
    others = [_not_started(choice) for choice in choices if not choice.triggered]
    return recipes, others, [*remotes.caveats(), *request_notes(chooser, change, started)]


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


def _checked(chooser: WorkflowChooser, choices: list[WorkflowChoice]) -> list[WorkflowChoice]:
    """Those that start. Nothing does if any of them has a mistake."""
    request = chooser.request
    for choice in choices:
        chooser.problems.found += choice.mistakes if choice.triggered or choice.blocks else ()
    chooser.problems.raise_errors()
    started = [choice for choice in choices if choice.triggered]
    names_one = request.jobs or any(request.path(one).is_file() for one in request.workflows)
    if names_one and not started:
        raise HotlapError(f"{chooser.event} does not start {choices[0].path}: {choices[0].reason}")
    return started


def _recipe(
    chooser: WorkflowChooser, choice: WorkflowChoice, snapshot: Snapshot, pushed: list[str]
) -> Recipe:
    assert choice.workflow
    return Recipe(
        options=request_options(chooser),
        secret_names=list(chooser.values.secrets),
        file=os.path.abspath(choice.file),
        workflow=choice.workflow,
        contexts=choice.contexts,
        snapshot=snapshot,
        pushed=pushed,
        is_committed=snapshot.sha == chooser.tree.status.head,
    )


def _pushed_refs(change: CodeChange, choice: WorkflowChoice) -> list[str]:
    ref: str = choice.contexts["github"]["ref"]
    return [
        change.ref,
        ref,
        ref.replace("/merge", "/head") if ref.startswith("refs/pull/") else ref,
    ]


def _not_started(choice: WorkflowChoice) -> NotStarted:
    triggers = list(choice.workflow.triggers) if choice.workflow else []
    problems = [] if choice.workflow else [str(mistake) for mistake in choice.mistakes]
    return NotStarted(choice.path, choice.reason, triggers, problems)
