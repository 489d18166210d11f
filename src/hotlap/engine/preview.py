"""Lists the jobs that a workflow would run, as far as that is known before any has run."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct, structs

from hotlap.common.errors import HotlapError
from hotlap.engine import legs, status
from hotlap.engine.selection import Selection
from hotlap.engine.spec import RunsOn
from hotlap.expressions import Context, Scope, parse, walk
from hotlap.workflow.matrix import render_strategy
from hotlap.workflow.model import Job, Workflow
from hotlap.workflow.nodes import Node, expressions_in

_MAX_JOBS = 20_000


class JobPreview(Struct, frozen=True):
    id: str  # for a called job, after its callers' ids and a slash
    name: str
    job: Job
    needs: tuple[str, ...]
    matrix: dict[str, Any] | None = None
    runs_on: RunsOn | None = None
    unknown: str = ""  # what cannot be told yet, and why
    contexts: dict[str, Any] = {}
    left_out: str = ""  # why the selection has none of its matrix
    skipped: str = ""  # why it will be, whatever the jobs before it do


class _Within(Struct, frozen=True):
    """The call that led to a workflow, and the contexts whose values only a run would give."""

    id: str = ""
    name: str = ""
    needs: tuple[str, ...] = ()
    unknown: frozenset[str] = frozenset({"needs"})
    skipped: str = ""


def preview(
    workflow: Workflow, contexts: Mapping[str, Any], selection: Selection
) -> list[JobPreview]:
    jobs = _workflow(workflow, Scope(contexts), selection, _Within())
    return [job for job, _ in zip(jobs, range(_MAX_JOBS), strict=False)]


def _workflow(
    workflow: Workflow, scope: Scope, selection: Selection, within: _Within
) -> Iterator[JobPreview]:
    for job_id in selection.job_ids(workflow):
        job = workflow.jobs[job_id]
        needs = tuple(within.id + need for need in job.needs) or within.needs
        name, skipped = legs.plain_name(job), within.skipped or _why_skipped(job, scope, within)
        whole = JobPreview(within.id + job.id, within.name + name, job, needs, skipped=skipped)
        try:
            _require(job.strategy, "its matrix", within)
            strategy = render_strategy(job.strategy, scope, job.more_matrix)
        except HotlapError as error:
            blind = _Within(unknown=within.unknown | {"matrix", "strategy"})
            for leg in _leg(whole, scope, Selection(), blind):
                yield structs.replace(leg, unknown=str(error))
            continue
        if not any(selection.admits(one.values) for one in strategy.combinations):
            yield structs.replace(whole, left_out=selection.why_none_admitted(strategy))
        for index, combination in enumerate(strategy.combinations):
            if selection.admits(combination.values):
                own = legs.leg_scope(scope, strategy, index)
                name = within.name + _name(job, combination.label, own, within)
                leg = structs.replace(whole, name=name, matrix=combination.values)
                yield from _leg(leg, own, Selection(matrix=selection.matrix), within)


def _leg(
    leg: JobPreview, scope: Scope, selection: Selection, within: _Within
) -> Iterator[JobPreview]:
    job, runs_on, unknown = leg.job, None, ""
    try:
        if job.call and job.call.workflow:
            blind = {"inputs"} if _reads(job.call.inputs, within.unknown) else set()
            unknowns = frozenset({"needs", *blind})
            inner = _Within(f"{leg.id}/", f"{leg.name} / ", leg.needs, unknowns, leg.skipped)
            inputs = scope if blind else legs.called_scope(job.call, scope)
            yield from _workflow(job.call.workflow, inputs, selection, inner)
            return
        if job.call:
            unknown = f"unresolved: it calls {job.call.reference.text}"
        elif job.runs_on:
            _require(job.runs_on, "its runner", within)
            runs_on = legs.render_runs_on(job.runs_on, scope)
    except HotlapError as error:
        unknown = str(error)
    yield structs.replace(leg, runs_on=runs_on, unknown=unknown, contexts=dict(scope.contexts))


def _why_skipped(job: Job, scope: Scope, within: _Within) -> str:
    try:
        _require(job.condition, "its condition", within)
        return "" if status.may_run(job, scope) else status.false_condition(job)
    except HotlapError:
        return ""


def _name(job: Job, label: str, scope: Scope, within: _Within) -> str:
    try:
        _require(job.name, "its name", within)
        return legs.leg_name(job, label, scope)
    except HotlapError:
        return legs.plain_name(job)


def _require(node: Node | None, what: str, within: _Within) -> None:
    if _reads(node, within.unknown):
        raise HotlapError(f"{what} depends on the outputs of an earlier job")


def _reads(node: Node | None, contexts: frozenset[str]) -> bool:
    trees = (tree for found in expressions_in(node) for tree in walk(parse(found.source)))
    return any(isinstance(tree, Context) and tree.name in contexts for tree in trees)
