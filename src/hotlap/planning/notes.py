"""What the user should know about a request that can run, but maybe not as they meant."""

from collections.abc import Iterable, Iterator

from hotlap.common.errors import suggest
from hotlap.engine.preview import preview
from hotlap.engine.selection import Selection
from hotlap.expressions import lookup
from hotlap.planning.choice import WorkflowChoice, WorkflowChooser
from hotlap.source.change import CodeChange
from hotlap.workflow.model import Workflow
from hotlap.workflow.nodes import Expression, Mapping, Node, Sequence, entries, field


def request_notes(
    chooser: WorkflowChooser, change: CodeChange, started: list[WorkflowChoice]
) -> Iterator[str]:
    request = chooser.request
    if request.base and not change.base_tip and request.changed_files is None:
        yield f'--base "{request.base}" is not in the repository, so every file counts as changed'
    if started and change.event == "pull_request" and change.merge_base != change.base_tip:
        yield f"GitHub would first merge in what is new on {change.base_branch}; rebase to match it"
    workflows = [choice.workflow for choice in started if choice.workflow]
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
