"""How the results of jobs combine, and what later jobs see of them."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from hotlap.engine.state import JobState
from hotlap.events import Conclusion
from hotlap.expressions import Scope, lookup
from hotlap.workflow.model import Job
from hotlap.workflow.templates import holds

_STRONGEST_FIRST: tuple[Conclusion, ...] = ("failure", "cancelled", "success", "unavailable")


def combine(conclusions: Iterable[Conclusion]) -> Conclusion:
    present = set(conclusions)
    return next((one for one in _STRONGEST_FIRST if one in present), "skipped")


def results(jobs: Iterable[JobState]) -> dict[str, Any]:
    """The `needs` or `jobs` context."""
    return {
        state.job.id: {
            "result": "skipped" if state.conclusion == "unavailable" else state.conclusion,
            "outputs": state.outputs,
        }
        for state in jobs
    }


def job_scope(state: JobState) -> Scope:
    workflow = state.parent
    return workflow.scope.extended(needs=results(workflow.jobs[need] for need in state.job.needs))


def should_run(state: JobState) -> bool:
    cancelled = bool(state.parent.cancellation)

    def conclusions(names: tuple[Any, ...]) -> set[Conclusion | None]:
        named = (lookup(state.parent.jobs, str(name)) for name in names)
        return {job.conclusion if job else None for job in named} or set(state.ancestry)

    functions: dict[str, Callable[..., bool]] = {
        "always": lambda: True,
        "cancelled": lambda: cancelled,
        "failure": lambda *names: "failure" in conclusions(names),
        "success": lambda *names: not cancelled and conclusions(names) <= {"success"},
    }
    return holds(state.job.condition, Scope(job_scope(state).contexts, functions))


def why_skipped(state: JobState) -> str:
    for need in state.job.needs:
        before = state.parent.jobs[need]
        if before.conclusion != "success" and state.job.condition.source.startswith("success()"):
            return f"it needs {need}, which ended as {before.conclusion}"
    if state.ancestry - {"success"} and state.job.condition.source.startswith("success()"):
        return "a job earlier in its chain did not succeed"
    return false_condition(state.job)


def false_condition(job: Job) -> str:
    return f"its condition is false: {' '.join(job.condition.text.split())}"


def may_run(job: Job, scope: Scope) -> bool:
    """Whether its condition holds for some way that the jobs before it can end."""

    def after(success: bool, failure: bool, cancelled: bool) -> Scope:
        functions: dict[str, Callable[..., bool]] = {
            "always": lambda: True,
            "cancelled": lambda: cancelled,
            "failure": lambda *_: failure,
            "success": lambda *_: success,
        }
        return Scope(scope.contexts, functions)

    endings = itertools.product((True, False), repeat=3)
    return any(holds(job.condition, after(*ending)) for ending in endings)
