"""Decides, for each workflow, whether the request's event starts it, and with which contexts."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from hotlap.common.errors import HotlapError, InvalidInput, Problem, Problems, suggest
from hotlap.engine.selection import Selection
from hotlap.expressions import lookup
from hotlap.planning.candidates import Candidate, choose_event, find_candidates
from hotlap.planning.contexts import run_contexts
from hotlap.planning.project import Project
from hotlap.planning.request import RunRequest
from hotlap.source.change import CodeChange, qualified
from hotlap.source.github_context import github_context, occurrence, text_at
from hotlap.source.payloads import Payload, make_payload, overlay
from hotlap.source.remotes import Unfetched
from hotlap.source.workflow_files import WorkflowFiles
from hotlap.workflow.calls import Loader
from hotlap.workflow.model import Origin, Reference, Trigger, Workflow
from hotlap.workflow.selection import activity_types, objection

# Other events run on the default branch, whichever is checked out.
_ON_ANY_REF = ("push", "workflow_dispatch", "workflow_call", "merge_group", "release", "create")


class WorkflowChoice(Struct, frozen=True):
    path: str
    triggered: bool
    reason: str
    workflow: Workflow | None = None
    contexts: dict[str, Any] = {}
    mistakes: tuple[Problem, ...] = ()  # what stops it from running
    blocks: bool = False  # whether those stop the whole request
    file: Path = Path()


class WorkflowChooser(Project):
    """Reads everything that a request names, and gathers the mistakes in all of it."""

    def __init__(self, request: RunRequest) -> None:
        super().__init__(request)
        self._files = WorkflowFiles(self.tree.root, self.tree.root)
        self._candidates = find_candidates(request, self.tree.root, self._files)
        self.event = choose_event(request, self._candidates)

    def change(self, sha: str, objects: Path) -> CodeChange:
        request, payload, tree = self.request, self.values.payload, self.tree
        own = self.event in _ON_ANY_REF or self.event.startswith("pull_request")
        ref = request.ref or text_at(payload, "pull_request", "head", "ref")
        ref = qualified(ref or (tree.ref if own else tree.default_branch), tree)
        base = request.base or text_at(payload, "pull_request", "base", "ref")
        files = request.changed_files
        named = None if files is None else tuple(map(self._in_repository, files))
        return CodeChange(tree, self.event, sha, objects, ref, base, named)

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
        made = make_payload(change)
        if self.request.ref and "ref" in made:
            self.values.payload.pop("ref", None)
        choices = []
        for candidate in self._candidates:
            forced = self.request.all or bool(self.request.jobs)
            forced |= unfiltered_files and candidate.is_named
            choices.append(self._choice(candidate, change, made, forced, fetch))
        self._check_input_names(choices)
        return choices

    def _choice(
        self,
        candidate: Candidate,
        change: CodeChange,
        made: Payload,
        forced: bool,
        fetch: Loader | None,
    ) -> WorkflowChoice:
        if candidate.workflow is None:
            return self._invalid(candidate, candidate.problems)
        workflow = candidate.workflow
        trigger = self._trigger(candidate, workflow)
        payload = overlay(made | _own_fields(self.event, trigger, forced), self.values.payload)
        if trigger is None:
            refusal: str | None = f"it runs on {', '.join(workflow.triggers) or 'no event'}"
        else:
            refusal = objection(trigger, occurrence(change, payload))
        triggered = trigger is not None and (forced or refusal is None)
        selection = self.request.selection
        fetch = only_where_needed(fetch, workflow, selection) if fetch and triggered else None
        try:
            workflow = self._files.load(candidate.file, fetch)
        except InvalidInput as error:
            mistakes = tuple(error.problems)
            return WorkflowChoice(
                workflow.path, False, "it is invalid", None, {}, mistakes, triggered
            )
        github = github_context(change, payload, workflow, self.settings.ref_protected)
        values, problems = self.values, Problems()
        contexts = run_contexts(github, values.vars, trigger or Trigger(), values.inputs, problems)
        mistakes = tuple(problems.found)
        reason = refusal or f"{self.event} starts it"
        if triggered and refusal:
            reason = f"it was asked for, though {refusal}"
        return WorkflowChoice(
            workflow.path, triggered, reason, workflow, contexts, mistakes, file=candidate.file
        )

    def _trigger(self, candidate: Candidate, workflow: Workflow) -> Trigger | None:
        """A named workflow that can only be called runs as if the event had started its caller."""
        called = workflow.triggers.get("workflow_call") if candidate.is_named else None
        return workflow.triggers.get(self.event, called)

    def _invalid(self, candidate: Candidate, mistakes: tuple[Problem, ...]) -> WorkflowChoice:
        blocks = candidate.may_start(self.event, self.request.selection.jobs)
        blocks |= not any(one.workflow for one in self._candidates)
        return WorkflowChoice(
            mistakes[0].at.file, False, "it is invalid", None, {}, mistakes, blocks
        )

    def _check_input_names(self, choices: list[WorkflowChoice]) -> None:
        started = [choice for choice in choices if choice.triggered]
        declared = {name: True for choice in started for name in choice.contexts["inputs"]}
        for name in self.request.inputs if started else ():
            if not lookup(declared, name):
                hint = (
                    suggest(name, declared) or "; inputs go with workflow_dispatch or workflow_call"
                )
                raise HotlapError(
                    f'no workflow that {self.event} starts has an input "{name}"{hint}'
                )


def _own_fields(event: str, trigger: Trigger | None, forced: bool) -> Payload:
    """The fields of a payload that are chosen to suit each workflow."""
    if trigger and trigger.schedules:
        return {"schedule": trigger.schedules[0].cron}
    usual = activity_types(event, Trigger())
    listed = activity_types(event, trigger or Trigger())
    # A pull request is taken to be opened or pushed to, unless a workflow is asked for by name.
    is_pull_request = event in ("pull_request", "pull_request_target")
    fitting = [one for one in usual if one in listed]
    actions = fitting or (usual if is_pull_request and not forced else listed)
    return {"action": actions[0]} if actions else {}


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
