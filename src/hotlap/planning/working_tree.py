"""Makes the plans of the runs that a request starts on the working tree."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.planning.choice import WorkflowChoice, WorkflowChooser
from hotlap.planning.notes import matrix_mistakes, request_notes
from hotlap.planning.plan import RunPlan, RunSource
from hotlap.source.change import CodeChange
from hotlap.source.github_context import text_at
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import Snapshot, publish


class NotStarted(Struct, frozen=True):
    path: str
    reason: str
    events: list[str]  # those that it runs on
    problems: list[str]


def plan_runs(
    chooser: WorkflowChooser,
    snapshot: Snapshot,
    remotes: Remotes,
    warn: Callable[[str], None] = lambda _: None,
) -> tuple[dict[Path, RunPlan], list[NotStarted], list[str]]:
    """What is to start, by its workflow's file; what is not; and notes for the user."""
    change = chooser.change(snapshot.sha, Path(snapshot.origin))
    choices = chooser.choose(change, remotes.load_workflow, unfiltered_files=True)
    started, plans = _checked(chooser, choices), {}
    for mistake in matrix_mistakes(chooser.request.selection, started):
        warn(mistake)
    if started:
        source = _source(change, started[0])
        publish(chooser.tree, snapshot, source.pushed)
        plans = {one.file.absolute(): _plan(chooser, one, source) for one in started}
    others = [_not_started(choice) for choice in choices if not choice.triggered]
    return plans, others, [*remotes.caveats(), *request_notes(chooser, change, started)]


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


def _source(change: CodeChange, choice: WorkflowChoice) -> RunSource:
    tree, github = change.tree, choice.contexts["github"]
    ref = github["ref"]
    head = ref.replace("/merge", "/head") if ref.startswith("refs/pull/") else ref
    default_branch = text_at(github["event"], "repository", "default_branch")
    pushed = (change.ref, ref, head)
    return RunSource(tree.identity, tree.name, tree.server_url, default_branch, change.sha, pushed)


def _plan(chooser: WorkflowChooser, choice: WorkflowChoice, source: RunSource) -> RunPlan:
    assert choice.workflow
    return RunPlan(
        source=source,
        workflow=choice.workflow,
        contexts=choice.contexts,
        trust="own" if source.sha == chooser.tree.status.head else "uncommitted",
        selection=chooser.request.selection,
        options=chooser.job_options(),
    )


def _not_started(choice: WorkflowChoice) -> NotStarted:
    triggers = list(choice.workflow.triggers) if choice.workflow else []
    problems = [] if choice.workflow else [str(mistake) for mistake in choice.mistakes]
    return NotStarted(choice.path, choice.reason, triggers, problems)
