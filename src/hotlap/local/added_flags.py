"""Lays flags of `hotlap run`, given to a later command, over those that a stored run had."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from hotlap.common.errors import HotlapError, Problems, suggest
from hotlap.common.text import read_assignments
from hotlap.engine.selection import Selection
from hotlap.expressions import to_text
from hotlap.planning.overrides import read_replacement
from hotlap.planning.plan import EVENTS_WITH_INPUTS, JobOptions, RunPlan, run_contexts

Flags = Mapping[str, Any]  # by the fields of a RunRequest; paths are from the current folder

_FILES = {"env_files": "env", "var_files": "vars", "input_files": "inputs"}
_IN_PLAN = ("vars", "inputs", "jobs", "matrix", *JobOptions.__struct_fields__)


def resolved(flags: Flags) -> dict[str, Any]:
    """With their files read and their paths absolute, since the run may be from another folder."""
    known = {name: value for name, value in flags.items() if name not in _FILES}
    for files, name in _FILES.items():
        for file in reversed(flags.get(files, ())):
            known[name] = read_assignments(Path(_absolute(file))) | known.get(name, {})
    if "secret_files" in known:
        known["secret_files"] = [_absolute(file) for file in known["secret_files"]]
        for file in known["secret_files"]:
            read_assignments(Path(file))  # One of the run's own may be gone, but not this one.
    if "share" in known:
        known["share"] = ["=".join(map(_absolute, one.split("=", 1))) for one in known["share"]]
    if "replace_actions" in known:
        known["replace_actions"] = {
            name: _absolute(other) if isinstance(read_replacement(other, Path()), Path) else other
            for name, other in known["replace_actions"].items()
        }
    return known


def request_with(request: dict[str, Any], flags: Flags) -> dict[str, Any]:
    own = {name: value for name, value in flags.items() if name not in _IN_PLAN}
    merged = request | {name: _merged(request.get(name), value) for name, value in own.items()}
    if flags.get("refresh") and "warm" not in flags:
        merged["warm"] = True
    # Of two shares at one path, the first counts.
    return merged | {"share": [*flags.get("share", ()), *request.get("share", ())]}


def plan_with(plan: RunPlan, flags: Flags) -> RunPlan:
    old = structs.asdict(plan.options)
    options = {name: _merged(old[name], flags[name]) for name in old if name in flags}
    matrix = {key: tuple(values) for key, values in flags.get("matrix", {}).items()}
    for name in flags.get("jobs", ()):
        if not Selection((name,)).job_ids(plan.workflow):
            hint = suggest(name, plan.workflow.jobs)
            raise HotlapError(f'{plan.workflow.path} has no job "{name}"{hint}')
    jobs = tuple(flags.get("jobs", plan.selection.jobs))
    variables = {name.upper(): value for name, value in flags.get("vars", {}).items()}
    plan = structs.replace(
        plan.with_contexts(vars=plan.contexts["vars"] | variables),
        options=structs.replace(plan.options, **options),
        replaces_actions=plan.replaces_actions or "replace_actions" in flags,
        selection=Selection(jobs, plan.selection.matrix | matrix),
    )
    return _with_inputs(plan, flags["inputs"]) if "inputs" in flags else plan


def _with_inputs(plan: RunPlan, given: Mapping[str, str]) -> RunPlan:
    trigger = plan.trigger
    texts = {name.lower(): to_text(value) for name, value in plan.contexts["inputs"].items()}
    for name, text in given.items():
        if name.lower() not in texts:
            otherwise = f"; inputs go with {' or '.join(EVENTS_WITH_INPUTS)}"
            hint = suggest(name, trigger.inputs) or otherwise
            raise HotlapError(f'the run has no input "{name}"{hint}')
        texts[name.lower()] = text
    problems = Problems()
    contexts = run_contexts(plan.github, plan.contexts["vars"], trigger, texts, problems)
    problems.raise_errors()
    # Its results are filed under the inputs of its first attempt, so it must set no baseline.
    return structs.replace(plan.with_contexts(**contexts), trust="uncommitted")


def _merged(old: Any, new: Any) -> Any:
    if isinstance(new, dict):
        return (old or {}) | new
    return (*(old or ()), *new) if isinstance(new, list | tuple) else new


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
