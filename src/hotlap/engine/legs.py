"""Works out a leg's name and settings from its contexts."""

import math

from hotlap.common.errors import invalid
from hotlap.engine.spec import JobSpec, RunsOn, SecretGrant
from hotlap.engine.state import Leg, WorkflowState, callers
from hotlap.expressions import Scope
from hotlap.workflow.inputs import passed_inputs
from hotlap.workflow.matrix import Strategy
from hotlap.workflow.model import Call, Job
from hotlap.workflow.nodes import Expression, Node, field, scalars, text_of
from hotlap.workflow.schema import RUNS_ON
from hotlap.workflow.templates import render, render_number, render_text

_MAX_NAME = 100
_CACHE_ACCESS = {
    "write": frozenset({"read", "write"}),
    "read": frozenset({"read"}),
    "write-only": frozenset({"write"}),
    "none": frozenset[str](),
}
_LOW_TRUST_EVENTS = ("pull_request_target", "issue_comment", "workflow_run")


def leg_scope(scope: Scope, strategy: Strategy, index: int) -> Scope:
    return scope.extended(
        matrix=strategy.combinations[index].values, strategy=strategy.context(index)
    )


def leg_name(job: Job, label: str, scope: Scope) -> str:
    if isinstance(job.name, Expression) and (name := render_text(job.name, scope).strip()):
        return name
    name = plain_name(job) + (f" ({label})" if label else "")
    return name if len(name) <= _MAX_NAME else name[: _MAX_NAME - 3] + "..."


def plain_name(job: Job) -> str:
    return job.id if isinstance(job.name, Expression) else text_of(job.name) or job.id


def render_runs_on(node: Node, scope: Scope) -> RunsOn:
    rendered = render(node, RUNS_ON, scope)
    labels = scalars(field(rendered, "labels") or rendered)
    runs_on = RunsOn(tuple(label.text for label in labels), text_of(field(rendered, "group")))
    if not runs_on.names:
        raise invalid(node.at, '"runs-on" names no runner; give a label or a group')
    return runs_on


def called_scope(call: Call, caller: Scope) -> Scope:
    """A called workflow sees its own inputs, and of its caller only `github` and `vars`."""
    assert call.workflow
    declared = call.workflow.triggers["workflow_call"].inputs
    inputs = passed_inputs(declared, call.inputs, caller)
    return Scope({name: caller.contexts[name] for name in ("github", "vars")} | {"inputs": inputs})


def called_state(call: Call, leg: Leg) -> WorkflowState:
    if call.workflow is None:
        why = "its repository is out of reach, or --offline is set"
        raise invalid(
            call.reference.at, f'the workflow "{call.reference.text}" was not fetched: {why}'
        )
    grants = leg.parent.parent.grants
    if not call.inherits_secrets:
        grants += (SecretGrant(call.secrets, dict(leg.scope.contexts)),)
    return WorkflowState(call.workflow, called_scope(call, leg.scope), leg, grants)


def job_spec(leg: Leg) -> JobSpec:
    job, parent = leg.parent.job, leg.parent.parent
    assert job.runs_on
    return JobSpec(
        number=leg.number,
        name=leg.name,
        job=job,
        contexts=dict(leg.scope.contexts),
        runs_on=render_runs_on(job.runs_on, leg.scope),
        timeout_minutes=_minutes(job.timeout_minutes, leg.scope, 360),
        cancel_timeout_minutes=_minutes(job.cancel_timeout_minutes, leg.scope, 5),
        cache_access=_cache_access(leg),
        grants=parent.grants,
        workflow_path=parent.workflow.path,
        workflow_origin=parent.workflow.origin,
        workflow_env=parent.workflow.env,
        workflow_defaults=parent.workflow.defaults,
        follows_new_work=any(one.parent.follows_new_work for one in (*callers(parent), leg)),
        permissions=_permissions(leg),
    )


def _minutes(node: Node | None, scope: Scope, default: float) -> float:
    minutes = render_number(node, scope) or 0
    return minutes if 0 < minutes < math.inf else default


def _permissions(leg: Leg) -> dict[str, str] | None:
    """A called workflow that names none has its caller's."""
    named = [one.parent.job.permissions for one in (*callers(leg.parent.parent), leg)]
    return next((one for one in reversed(named) if one is not None), None)


def _cache_access(leg: Leg) -> frozenset[str]:
    """A called workflow never has more access than its callers."""
    modes = [one.parent.job.cache_mode for one in (*callers(leg.parent.parent), leg)]
    low_trust = leg.scope.contexts["github"].get("event_name") in _LOW_TRUST_EVENTS
    declared = [mode for mode in modes if mode] or ["read" if low_trust else "write"]
    return frozenset.intersection(*(_CACHE_ACCESS[mode] for mode in declared))
