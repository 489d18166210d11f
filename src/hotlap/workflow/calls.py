"""Resolves the workflows that jobs call, and checks each call against what it calls."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import structs

from hotlap.common.errors import Problems, invalid, suggest
from hotlap.expressions import lookup
from hotlap.workflow.inputs import shape_of
from hotlap.workflow.model import Call, Job, Origin, Reference, Trigger, Workflow
from hotlap.workflow.nodes import entries
from hotlap.workflow.shapes import Checker

MAX_LEVELS = 10
MAX_FILES = 50
MAX_JOBS = 10_000
_RANK = {"read": 1, "write": 2}

# Given a reference and the origin of the file that holds it. None leaves the call unresolved.
Loader = Callable[[Reference, Origin | None], Workflow | None]


class _Resolved(NamedTuple):
    workflow: Workflow
    levels: int
    jobs: int


def resolve_calls(workflow: Workflow, load: Loader) -> Workflow:
    resolver = _Resolver(load)
    resolved = resolver.resolve(workflow, ())
    resolver.problems.raise_errors()
    return resolved.workflow


class _Resolver:
    def __init__(self, load: Loader) -> None:
        self.problems = Problems()
        self._load = load
        self._done: dict[tuple[str, Origin | None], _Resolved | None] = {}

    def resolve(self, workflow: Workflow, callers: tuple[str, ...]) -> _Resolved:
        jobs, levels, count = dict(workflow.jobs), 1, len(workflow.jobs)
        for job in workflow.jobs.values():
            with self.problems:
                if job.call and (called := self._called(job.call, workflow.origin, callers)):
                    levels, count = max(levels, called.levels + 1), count + called.jobs
                    if count > MAX_JOBS:
                        raise invalid(job.at, f"the calls make over {MAX_JOBS} jobs; remove some")
                    _check_call(job, job.call, called.workflow, self.problems)
                    call = structs.replace(job.call, workflow=called.workflow)
                    jobs[job.id] = structs.replace(job, call=call)
        return _Resolved(structs.replace(workflow, jobs=jobs), levels, count)

    def _called(
        self, call: Call, origin: Origin | None, callers: tuple[str, ...]
    ) -> _Resolved | None:
        reference = call.reference
        key = (reference.text, None) if reference.kind == "remote" else (reference.path, origin)
        if str(key) in callers:
            raise invalid(reference.at, f'"{reference.text}" ends up calling itself; remove a call')
        if key not in self._done and len(callers) + 2 <= MAX_LEVELS:
            if len(self._done) >= MAX_FILES:
                raise invalid(reference.at, f"over {MAX_FILES} workflows are called; merge some")
            self._done[key] = None
            if loaded := self._load(reference, origin):
                self._done[key] = self.resolve(loaded, (*callers, str(key)))
        called = self._done.get(key)
        if len(callers) + 1 + (called.levels if called else 1) > MAX_LEVELS:
            raise invalid(reference.at, f"calls nest deeper than {MAX_LEVELS} levels; flatten them")
        return called


def _check_call(job: Job, call: Call, called: Workflow, problems: Problems) -> None:
    trigger = called.triggers.get("workflow_call")
    if trigger is None:
        fix = 'add "workflow_call" to its "on"'
        raise invalid(call.reference.at, f'"{call.reference.text}" cannot be called; {fix}')
    required = {name: declared.required for name, declared in trigger.inputs.items()}
    _check_passed("input", call, required, problems)
    _check_types(call, trigger, problems)
    if not call.inherits_secrets:
        _check_passed("secret", call, trigger.secrets, problems)
    if job.permissions is not None:
        _check_permissions(job, job.permissions, called, problems)


def _check_passed(kind: str, call: Call, required: dict[str, bool], problems: Problems) -> None:
    key, passed = ("with", call.inputs) if kind == "input" else ("secrets", call.secrets)
    given = {name.text: value for name, value in entries(passed)}
    for name, needed in required.items():
        if needed and lookup(given, name) is None:
            problems.error(call.reference.at, f'the {kind} "{name}" is required; add it to "{key}"')
    for name, value in given.items():
        if lookup(required, name) is None:
            hint = suggest(name, required) or "; remove it, or declare it there"
            problems.error(value.at, f'the called workflow has no {kind} "{name}"{hint}')


def _check_types(call: Call, trigger: Trigger, problems: Problems) -> None:
    checker = Checker(problems, evaluated=True)
    for name, value in entries(call.inputs):
        if declared := lookup(trigger.inputs, name.text):
            checker.check(value, shape_of(declared))
    for declared in trigger.inputs.values():
        if declared.default:
            checker.check(declared.default, shape_of(declared))


def _check_permissions(
    caller: Job, granted: dict[str, str], called: Workflow, problems: Problems
) -> None:
    for job in called.jobs.values():
        if asked := _excess(job.permissions or {}, granted):
            more = f'the called job "{job.id}" asks for "{", ".join(asked)}"'
            problems.error(caller.at, f'{more}; add that to the permissions of "{caller.id}"')
        elif job.permissions is None and job.call and job.call.workflow:
            _check_permissions(job, granted, job.call.workflow, problems)


def _excess(requested: dict[str, str], granted: dict[str, str]) -> list[str]:
    return [
        f"{scope}: {level}"
        for scope, level in requested.items()
        if _RANK.get(level, 0) > _RANK.get(granted.get(scope, "none"), 0)
    ]
