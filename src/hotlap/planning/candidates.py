"""Finds the workflows that a request is about, and the event that it means."""

import shlex
from pathlib import Path

from msgspec import Struct

from hotlap.common.errors import HotlapError, InvalidInput, Problem, suggest
from hotlap.common.text import read_text
from hotlap.engine.selection import Selection
from hotlap.planning.contexts import EVENTS_WITH_INPUTS
from hotlap.planning.request import RunRequest
from hotlap.source.workflow_files import WorkflowFiles, find_workflows
from hotlap.source.working_tree import WORKFLOWS
from hotlap.workflow.model import Workflow
from hotlap.workflow.nodes import entries, field, scalars
from hotlap.workflow.trigger_schema import EVENTS
from hotlap.workflow.yaml_reader import read_yaml


class Candidate(Struct, frozen=True):
    file: Path
    is_named: bool  # by -W, as a file
    workflow: Workflow | None = None
    problems: tuple[Problem, ...] = ()

    def may_start(self, event: str, jobs: tuple[str, ...]) -> bool:
        """For an invalid file: whether it might be among those that the request starts."""
        try:
            root = read_yaml(read_text(self.file), self.file.name)
        except InvalidInput:
            return True
        on = field(root, "on")
        events = {name.text for name in (*scalars(on), *(key for key, _ in entries(on)))}
        has_job = not jobs or any(key.text in jobs for key, _ in entries(field(root, "jobs")))
        return self.is_named or (has_job and (event in events or not events <= EVENTS.keys()))


def find_candidates(request: RunRequest, root: Path, files: WorkflowFiles) -> list[Candidate]:
    places = [request.path(one) for one in request.workflows] or [root / WORKFLOWS]
    if not request.workflows and not places[0].is_dir():
        raise HotlapError(f"{root} has no {WORKFLOWS}; run Hotlap in a repository, or use -C or -W")
    found = {file: place.is_file() for place in places for file in find_workflows(place)}
    if not found:
        raise HotlapError(f"there is no .yml or .yaml file in {places[0]}; add a workflow there")
    candidates = [_candidate(file, is_named, files) for file, is_named in found.items()]
    return _with_jobs(request, candidates) if request.jobs else candidates


def choose_event(request: RunRequest, candidates: list[Candidate]) -> str:
    if request.event and request.event not in EVENTS:
        raise HotlapError(f'"{request.event}" is not an event{suggest(request.event, EVENTS)}')
    if request.event or not (request.workflows or request.jobs):
        return request.event or "push"
    events = [event for one in candidates if one.workflow for event in one.workflow.triggers]
    takes_inputs = EVENTS_WITH_INPUTS if request.inputs or request.input_files else ()
    preferred = (*takes_inputs, "push", "pull_request", "workflow_dispatch", *events)
    return next((event for event in preferred if event in events), "push")


def _candidate(file: Path, is_named: bool, files: WorkflowFiles) -> Candidate:
    try:
        return Candidate(file, is_named, files.parse(file))
    except InvalidInput as error:
        return Candidate(file, is_named, problems=tuple(error.problems))


def _with_jobs(request: RunRequest, candidates: list[Candidate]) -> list[Candidate]:
    workflows = [one.workflow for one in candidates if one.workflow]

    def has_job(name: str) -> bool:
        return any(Selection((name,)).job_ids(workflow) for workflow in workflows)

    for name in request.jobs:
        if not has_job(name):
            if mistakes := [problem for one in candidates for problem in one.problems]:
                raise InvalidInput(mistakes)
            if has_job(whole := name.partition(" (")[0]):
                fix = f"use -j {shlex.quote(whole)}, and --matrix KEY:VALUE for each of its values"
                raise HotlapError(f'"{name}" is one combination of a matrix; {fix}')
            known = dict.fromkeys(job for workflow in workflows for job in workflow.jobs)
            raise HotlapError(f'no workflow has a job "{name}"{suggest(name, known)}')
    return [c for c in candidates if not c.workflow or request.selection.job_ids(c.workflow)]
