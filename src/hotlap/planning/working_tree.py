"""Makes the plans of the runs that a request starts on the working tree, and notes on them."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from hotlap.common.errors import HotlapError, suggest
from hotlap.engine.preview import preview
from hotlap.engine.selection import Selection
from hotlap.expressions import lookup
from hotlap.planning.choice import WorkflowChoice, WorkflowChooser
from hotlap.planning.plan import JobOptions, NotStarted, RunPlan, RunSource
from hotlap.source.change import CodeChange
from hotlap.source.payloads import text_at
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import Snapshot, publish
from hotlap.workflow.model import Workflow
from hotlap.workflow.nodes import Expression, Mapping, Node, Sequence, entries, field


def plan_runs(
    chooser: WorkflowChooser,
    snapshot: Snapshot,
    remotes: Remotes,
    warn: Callable[[str], None] = lambda _: None,
) -> tuple[dict[Path, RunPlan], list[NotStarted], list[str]]:
    """What is to start, by its workflow's file; what is not; and notes for the user."""
    merge = snapshot.head and snapshot.sha
    change = chooser.change(snapshot.head or snapshot.sha, Path(snapshot.origin), merge)
    choices = chooser.choose(change, remotes.load_workflow, unfiltered_files=True)
    started, plans = _checked(chooser, choices), {}
    selection = chooser.request.selection
    for mistake in (*_ambiguous_jobs(selection, started), *matrix_mistakes(selection, started)):
        warn(mistake)
    if started and (warning := _made_up_number(chooser, started[0])):
        warn(warning)
    unmatched = chooser.unmatched_changes(remotes)
    for mistake in unmatched:
        warn(mistake)
    if started:
        source = _source(change, started[0])
        publish(chooser.tree, snapshot, source.pushed, source.more_refs)
        plans = {one.file.absolute(): _plan(chooser, one, source) for one in started}
    others = [_not_started(choice) for choice in choices if not choice.triggered]
    return plans, others, [*remotes.caveats(), *unmatched, *request_notes(chooser, change, started)]


def _made_up_number(chooser: WorkflowChooser, choice: WorkflowChoice) -> str:
    number = text_at(choice.contexts["github"]["event"], "pull_request", "number")
    is_given = text_at(chooser.values.payload, "pull_request", "number")
    if not number or is_given or not chooser.values.secrets.get("GITHUB_TOKEN"):
        return ""
    return (
        f"the pull request's number is made up, so with your GITHUB_TOKEN steps would read and "
        f"change the real #{number}; give a real one with --pr, or leave the token out"
    )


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
    if change.event == "pull_request_target":  # Its own ref, the default branch, stays where it is.
        ref = f"refs/pull/{text_at(github['event'], 'pull_request', 'number')}/merge"
    head = ref.replace("/merge", "/head") if ref.startswith("refs/pull/") else ref
    default_branch = text_at(github["event"], "repository", "default_branch")
    has_own_head = head != ref and change.ref == ref and head in tree.refs  # as with --pr
    repository = (tree.identity, tree.name, tree.server_url, default_branch)
    if change.merge:
        heads = dict.fromkeys((change.ref, head), change.sha)
        return RunSource(*repository, change.merge, (ref,), heads)
    return RunSource(*repository, change.sha, (ref,) if has_own_head else (change.ref, ref, head))


def _plan(chooser: WorkflowChooser, choice: WorkflowChoice, source: RunSource) -> RunPlan:
    assert choice.workflow
    request, env = chooser.request, chooser.values.env
    is_committed = chooser.tree.status.head in (source.sha, *source.more_refs.values())
    return RunPlan(
        source=source,
        workflow=choice.workflow,
        contexts=choice.contexts,
        trust="own" if is_committed else "uncommitted",
        selection=request.selection,
        options=JobOptions(env, tuple(request.skip_steps), tuple(request.skip_actions)),
        replaces_actions=bool(request.replace_actions),
    )


def _not_started(choice: WorkflowChoice) -> NotStarted:
    triggers = list(choice.workflow.triggers) if choice.workflow else []
    problems = [] if choice.workflow else [str(mistake) for mistake in choice.mistakes]
    return NotStarted(choice.path, choice.reason, triggers, problems)


def request_notes(
    chooser: WorkflowChooser, change: CodeChange, started: list[WorkflowChoice]
) -> Iterator[str]:
    request = chooser.request
    if chooser.withholds_secrets:
        yield "as on GitHub, a fork's pull request gets none of your secrets"
    if request.base and not change.base_tip and request.changed_files is None:
        yield f'--base "{request.base}" is not in the repository, so every file counts as changed'
    if started and change.event == "pull_request" and change.merge_base != change.base_tip:
        yield f"GitHub would first merge in what is new on {change.base_branch}; rebase to match it"
    if started and (warning := _made_up_number(chooser, started[0])):
        yield warning
    workflows = [choice.workflow for choice in started if choice.workflow]
    yield from _ambiguous_jobs(request.selection, started)
    yield from _unknown_keys(request.selection, started)
    for workflow in workflows:
        yield from map(str, workflow.warnings)
        called = chooser.event == "workflow_call" or chooser.event not in workflow.triggers
        for name, required in workflow.triggers["workflow_call"].secrets.items() if called else ():
            if required and lookup(chooser.values.secrets, name) is None:
                yield f'{workflow.path} requires the secret "{name}"; pass it with -s {name}'


def matrix_mistakes(selection: Selection, started: list[WorkflowChoice]) -> Iterator[str]:
    """Worth knowing before a long job starts."""
    yield from _unknown_keys(selection, started)
    for choice in started:
        if selection.matrix and choice.workflow:
            for job in preview(choice.workflow, choice.contexts, selection):
                if job.left_out and not job.skipped:
                    yield f"{job.name} will not run: {job.left_out}"


def _ambiguous_jobs(selection: Selection, started: list[WorkflowChoice]) -> Iterator[str]:
    for name in selection.jobs:
        own = Selection((name,))
        paths = [one.path for one in started if one.workflow and own.job_ids(one.workflow)]
        if len(paths) > 1:
            yield f'-j "{name}" names a job in each of {", ".join(paths)}; -W FILE chooses one'


def _unknown_keys(selection: Selection, started: list[WorkflowChoice]) -> Iterator[str]:
    workflows = [choice.workflow for choice in started if choice.workflow]
    if not selection.matrix or not workflows:
        return
    keys = {key for one in workflows for key in _matrix_keys(one, selection.job_ids(one))}
    known = sorted(filter(None, keys))
    for key in selection.matrix if None not in keys else ():
        if key.lower() not in known:
            yield f'--matrix has no effect for "{key}", a key of no matrix{suggest(key, known)}'


def _matrix_keys(workflow: Workflow, job_ids: Iterable[str]) -> Iterator[str | None]:
    """In lower case. None stands for those that an expression will give."""
    for job in (workflow.jobs[job_id] for job_id in job_ids):
        matrix = field(job.strategy, "matrix")
        included = field(matrix, "include")
        holders = (matrix, *(included.items if isinstance(included, Sequence) else [included]))
        if any(map(_has_unknown_keys, (job.strategy, *holders))):
            yield None
        keys = (key.text.lower() for holder in holders for key, _ in entries(holder))
        yield from (key for key in keys if key not in ("include", "exclude"))
        if job.call and job.call.workflow:
            yield from _matrix_keys(job.call.workflow, job.call.workflow.jobs)


def _has_unknown_keys(node: Node | None) -> bool:
    if isinstance(node, Mapping):
        return len(entries(node)) < len(node.pairs)
    return isinstance(node, Expression)
