"""Finds a request's workflows and its event, and decides which start, and with which contexts."""

import os
import shlex
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from hotlap.common.errors import HotlapError, InvalidInput, Problem, Problems, suggest
from hotlap.common.text import read_text
from hotlap.engine.selection import Selection
from hotlap.expressions import lookup
from hotlap.planning.plan import EVENTS_WITH_INPUTS, run_contexts
from hotlap.planning.project import Project
from hotlap.planning.request import RunRequest
from hotlap.source import payloads
from hotlap.source.change import PULL_REQUEST_EVENTS, CodeChange, qualified
from hotlap.source.remotes import Remotes, Unfetched
from hotlap.source.snapshot import Snapshot, merged_into
from hotlap.source.workflow_files import WorkflowFiles, find_workflows
from hotlap.source.working_tree import WORKFLOWS
from hotlap.workflow.calls import Loader
from hotlap.workflow.filters import NOTHING_CHANGED, activity_types, objection
from hotlap.workflow.model import Origin, Reference, Trigger, Workflow
from hotlap.workflow.nodes import entries, field, scalars
from hotlap.workflow.schema import EVENTS
from hotlap.workflow.yaml_reader import read_yaml

# Other events run on the default branch, whichever is checked out.
_ON_ANY_REF = ("push", "workflow_dispatch", "workflow_call", "merge_group", "release", "create")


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


class WorkflowChoice(Struct, frozen=True):
    path: str
    triggered: bool
    reason: str
    workflow: Workflow | None = None
    contexts: dict[str, Any] = {}
    mistakes: tuple[Problem, ...] = ()  # what stops it from running
    blocks: bool = False  # whether those stop the whole request
    file: Path = Path()
    is_filtered_out: bool = False  # It runs on the event, but not on this branch or these files.


class WorkflowChooser(Project):
    """Reads everything that a request names, and gathers the mistakes in all of it."""

    def __init__(self, request: RunRequest) -> None:
        super().__init__(request)
        self.withholds_secrets = False
        if request.pull_request:
            request = self._take_pull_request(request.pull_request)
        self._files = WorkflowFiles(self.tree.root, self.tree.root)
        self._candidates = find_candidates(request, self.tree.root, self._files)
        self._changes = self.local_changes()
        self.event = choose_event(request, self._candidates)

    def _take_pull_request(self, number: int) -> RunRequest:
        """Its merge commit stands in for the working tree. The settings stay the user's own.

        Gives the request that finds the workflows there.
        """
        from hotlap.source.pull_requests import check_out_merge, fetch_payload

        request, own, values = self.request, self.tree, self.values
        if request.event not in (None, "pull_request") or request.ref or request.base:
            raise HotlapError("--pr goes with the event pull_request, and not with --ref or --base")
        if request.offline:
            raise HotlapError("--pr needs GitHub, and so does not go with --offline")
        token = values.secrets.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN", "")
        payload = fetch_payload(own, number, token)
        self._scratch = tempfile.TemporaryDirectory(prefix="hotlap-")
        self.tree = check_out_merge(own, payload, Path(self._scratch.name).resolve())
        values.payload.update(payloads.overlay(payload, values.payload))
        if payloads.is_from_fork(payload) and values.secrets:
            values.secrets.clear()
            self.withholds_secrets = True
        places = (request.path(one).resolve() for one in request.workflows)
        inside = [
            self.tree.root / one.relative_to(own.root) if one.is_relative_to(own.root) else one
            for one in places
        ]
        return replace(request, event="pull_request", workflows=inside)

    def take_snapshot(self, origin: Path, tell: Callable[[str], None] = lambda _: None) -> Snapshot:
        """An open pull request's is a merge, so that `HEAD^1` in a job is its base."""
        snapshot = super().take_snapshot(origin, tell)
        is_merged = payloads.text_at(self.values.payload, "pull_request", "merged") == "true"
        if self.event not in PULL_REQUEST_EVENTS or self.request.pull_request or is_merged:
            return snapshot
        change = self.change(snapshot.sha, origin)
        return merged_into(change.merge_base if change.base_tip else change.base_sha, snapshot)

    def change(self, sha: str, objects: Path, merge: str = "") -> CodeChange:
        request, payload, tree = self.request, self.values.payload, self.tree
        own = self.event in _ON_ANY_REF or self.event.startswith("pull_request")
        ref = request.ref or payloads.text_at(payload, "pull_request", "head", "ref")
        ref = qualified(ref or (tree.ref if own else tree.default_branch), tree)
        if request.pull_request:  # A fork's branch may have the name of one of the repository's.
            ref = f"refs/pull/{request.pull_request}/merge"
        base = request.base or payloads.text_at(payload, "pull_request", "base", "ref")
        files = request.changed_files
        named = None if files is None else tuple(map(self._in_repository, files))
        return CodeChange(tree, self.event, sha, objects, ref, base, named, merge)

    def _in_repository(self, file: str) -> str:
        """A relative path is taken from the repository's top, unless it exists only from here."""
        here = self.request.path(file).absolute()
        if os.path.isabs(file) or (here.exists() and not (self.tree.root / file).exists()):
            return os.path.relpath(here.parent.resolve() / here.name, self.tree.root)
        return os.path.normpath(file)

    def choose(
        self, change: CodeChange, fetch: Loader | None, *, unfiltered_files: bool
    ) -> list[WorkflowChoice]:
        """`unfiltered_files` lets a file that -W names start whatever its filters say."""
        made = payloads.made_up_payload(change, self.values.payload)
        if self.request.labels:
            labelled = payloads.labelled(change, made, self.values.payload, self.request.labels)
            self.values.payload.update(labelled)
        if self.request.ref and "ref" in made:
            self.values.payload.pop("ref", None)
        choices = []
        for candidate in self._candidates:
            forced = self.request.all or bool(self.request.jobs)
            forced |= unfiltered_files and candidate.is_named
            choices.append(self._choice(candidate, change, made, forced, fetch))
        self._check_input_names(choices)
        return choices

    def unmatched_changes(self, remotes: Remotes) -> list[str]:
        """Comes after `choose`."""
        if not self._changes:
            return []
        found = self._changes.unmatched(remotes.load_kept_workflow)
        return [f"{one.at}: {one.message}" for one in found]

    def _choice(
        self,
        candidate: Candidate,
        change: CodeChange,
        made: payloads.Payload,
        forced: bool,
        fetch: Loader | None,
    ) -> WorkflowChoice:
        if candidate.workflow is None:
            blocks = candidate.may_start(self.event, self.request.selection.jobs)
            blocks |= not any(one.workflow for one in self._candidates)
            return _invalid(candidate.problems[0].at.file, candidate.problems, blocks=blocks)
        workflow = candidate.workflow
        # A named workflow that can only be called runs as if the event had started its caller.
        called = workflow.triggers.get("workflow_call") if candidate.is_named else None
        trigger = workflow.triggers.get(self.event, called)
        payload = payloads.with_activity(
            change,
            payloads.overlay(made, _own_fields(self.event, trigger, forced, self.request.labels)),
            self.values.payload,
        )
        if trigger is None:
            refusal: str | None = f"it runs on {', '.join(workflow.triggers) or 'no event'}"
        else:
            refusal = objection(trigger, payloads.occurrence(change, payload))
        triggered = trigger is not None and (forced or refusal is None)
        selection = self.request.selection
        fetch = only_where_needed(fetch, workflow, selection) if fetch and triggered else None
        try:
            workflow = self._files.load(candidate.file, fetch)
        except InvalidInput as error:
            return _invalid(workflow.path, tuple(error.problems), blocks=triggered)
        github = payloads.github_context(change, payload, workflow, self.settings.ref_protected)
        values, problems = self.values, Problems()
        variables = values.vars
        if self._changes and triggered:
            by_flags = [name.upper() for name in self.request.vars]
            changed = self._changes.apply(workflow, selection.job_ids(workflow), by_flags)
            workflow, variables = changed.workflow, variables | changed.vars
        contexts = run_contexts(github, variables, trigger or Trigger(), values.inputs, problems)
        mistakes = tuple(problems.found)
        reason = refusal or f"{self.event} starts it"
        if triggered and refusal:
            reason = f"it was asked for, though {refusal}"
        elif reason.startswith(NOTHING_CHANGED):
            reason += "; --all or --changed-file PATH starts it"
        choice = WorkflowChoice(workflow.path, triggered, reason, workflow, contexts, mistakes)
        is_filtered_out = trigger is not None and not triggered
        return structs.replace(choice, file=candidate.file, is_filtered_out=is_filtered_out)

    def _check_input_names(self, choices: list[WorkflowChoice]) -> None:
        started = [choice for choice in choices if choice.triggered]
        declared = {name: True for choice in started for name in choice.contexts["inputs"]}
        for name in self.request.inputs if started else ():
            if not lookup(declared, name):
                problem = f'no workflow that {self.event} starts has an input "{name}"'
                otherwise = "; inputs go with workflow_dispatch or workflow_call"
                raise HotlapError(problem + (suggest(name, declared) or otherwise))


def _invalid(path: str, mistakes: tuple[Problem, ...], *, blocks: bool) -> WorkflowChoice:
    return WorkflowChoice(path, False, "it is invalid", mistakes=mistakes, blocks=blocks)


def _own_fields(
    event: str, trigger: Trigger | None, forced: bool, labels: Sequence[str]
) -> payloads.Payload:
    """The fields of a payload that are chosen to suit each workflow."""
    if trigger and trigger.schedules:
        return {"schedule": trigger.schedules[0].cron}
    usual = activity_types(event, Trigger())
    listed = activity_types(event, trigger or Trigger())
    # A pull request is taken to be opened or pushed to, unless a workflow is asked for by name.
    is_pull_request = event in ("pull_request", "pull_request_target")
    likely = (*usual, "labeled") if labels else usual
    fitting = [one for one in likely if one in listed]
    actions = fitting or (usual if is_pull_request and not forced else listed)
    fields: payloads.Payload = {"action": actions[0]} if actions else {}
    if followed := trigger and trigger.filters.get("workflows"):
        fields |= {key: {"name": followed[0]} for key in ("workflow", "workflow_run")}
    return fields


def only_where_needed(fetch: Loader, workflow: Workflow, selection: Selection) -> Loader:
    """A job that is not selected, or that has a condition, fails only if it comes to its call."""
    selected = (workflow.jobs[job_id] for job_id in selection.job_ids(workflow))
    certain = [job.call for job in selected if job.call and job.condition.source == "success()"]
    optional = {job.call.reference.text for job in workflow.jobs.values() if job.call}
    optional -= {call.reference.text for call in certain}

    def load(reference: Reference, origin: Origin | None) -> Workflow | None:
        try:
            return fetch(reference, origin)
        except Unfetched:
            if reference.text not in optional:
                raise
            return None

    return load
