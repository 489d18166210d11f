"""Turns a delivery into the plans of the runs that it starts. It blocks on git."""

from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from msgspec import structs

from hotlap.common.errors import HotlapError, InvalidInput, Position, Problems, invalid, suggest
from hotlap.common.text import MAX_BYTES, decode
from hotlap.expressions import lookup, to_text
from hotlap.planning.commit_tree import CommitTree
from hotlap.planning.plan import RunPlan, RunSource, run_contexts
from hotlap.server.settings import Repository
from hotlap.server.triggers.trigger_events import (
    EventResolver,
    NothingToRun,
    TriggerEvent,
    runs_on_default_branch,
)
from hotlap.source import payloads
from hotlap.source.change import CodeChange
from hotlap.source.mirror import Mirror, clear_locks
from hotlap.source.remotes import Remotes
from hotlap.store.files.layout import mirror_folder
from hotlap.store.server.deliveries import Delivery
from hotlap.workflow.calls import Loader, resolve_calls
from hotlap.workflow.filters import objection
from hotlap.workflow.model import Origin, Reference, Trigger, Workflow
from hotlap.workflow.parser import parse_workflow

# These run dependencies that nobody has reviewed, so GitHub keeps the secrets from them.
_DEPENDABOT_EVENTS = {"push", "create", "deployment", "deployment_status", "pull_request"} | {
    "pull_request_review",
    "pull_request_review_comment",
}


@dataclass
class PlannedRuns:
    plans: list[RunPlan] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)


class Planner:
    def __init__(self, repository: Repository, home: Path) -> None:
        self.repository = repository
        folder = mirror_folder(home, repository.identity)
        clear_locks(folder)
        self.mirror = Mirror(folder, repository.url)
        self.loader = WorkflowLoader(self.mirror, repository.workflows)
        self._home = home

    def refresh(self, token: str) -> None:
        if self.mirror.is_missing:
            self.mirror.fetch(token)
        remote = self.mirror.remote_refs(token)
        own = {ref: sha for ref, sha in remote.items() if not ref.startswith("refs/pull/")}
        if (pulls := self.mirror.pulls.outdated(remote)) or own != self.mirror.refs:
            self.mirror.fetch(token, pulls)

    def default_workflows(self) -> list[Workflow]:
        found = self.loader.workflows(self.mirror.default_tip).values()
        return [one for one in found if isinstance(one, Workflow)]

    def workflows_at(self, name: str) -> dict[str, Workflow | InvalidInput]:
        """Of a branch or tag, or else of the default branch."""
        refs = (name, f"refs/heads/{name}", f"refs/tags/{name}")
        if not (ref := next((one for one in refs if one in self.mirror.refs), "")) and name:
            raise HotlapError(f'the repository has no branch or tag "{name}"')
        return self.loader.workflows(self.mirror.commit(ref) if ref else self.mirror.default_tip)

    def plan(self, delivery: Delivery, token: str) -> PlannedRuns:
        if self.mirror.is_missing:
            self.mirror.fetch(token)
        if branch := payloads.text_at(delivery.payload, "repository", "default_branch"):
            self.mirror.set_default_branch(branch)
        planned = PlannedRuns()
        if runs_on_default_branch(delivery.event) and not any(
            delivery.event in workflow.triggers for workflow in self.default_workflows()
        ):
            return planned  # A busy repository sends thousands of these, and each would fetch.
        try:
            for event in EventResolver(self.mirror, token).of(delivery):
                self._add_plans(planned, event, delivery)
        except NothingToRun as reason:
            planned.objections.append(str(reason))
        return planned

    def _add_plans(self, planned: PlannedRuns, event: TriggerEvent, delivery: Delivery) -> None:
        source = self._source(event)
        tree = CommitTree(source, self.mirror.folder, self.mirror.refs)
        change = CodeChange(tree, event.name, event.sha, self.mirror.folder, event.ref)
        payload = _completed(event, change)
        changed_files = cache(event.changed_files)
        facts = structs.replace(payloads.occurrence(change, payload), changed_files=changed_files)
        for path, workflow in self._candidates(event, delivery.only).items():
            stand_in = Workflow(path, path, {}, {})
            plan = RunPlan(
                source=source,
                workflow=stand_in if isinstance(workflow, InvalidInput) else workflow,
                contexts={},
                trust="fork" if event.is_from_fork else "own",
                status_sha=event.head or event.sha,
                depth=delivery.depth,
            )
            if isinstance(workflow, InvalidInput):
                # As on GitHub, the push that brings a broken file hears of it, whatever it ran on.
                if event.name == "push" or delivery.only:
                    plan = structs.replace(plan, mistakes=str(workflow))
                    planned.plans.append(self._with_contexts(plan, change, payload))
            elif (trigger := workflow.triggers.get(event.name)) is None:
                if delivery.only:
                    planned.objections.append(f"{path} does not run on {event.name}")
            elif refusal := objection(trigger, facts):
                planned.objections.append(f"{path}: {refusal}")
            else:
                planned.plans.append(self._with_contexts(self._with_calls(plan), change, payload))

    def _candidates(self, event: TriggerEvent, only: str) -> dict[str, Workflow | InvalidInput]:
        workflows = self.loader.workflows(event.sha)
        if not only:
            return workflows
        names = {Path(path).name: path for path in workflows}
        if (path := names.get(only, only)) not in workflows:
            raise NothingToRun(f'{event.ref} has no workflow "{only}"{suggest(only, names)}')
        return {path: workflows[path]}

    def _source(self, event: TriggerEvent) -> RunSource:
        repository, mirror = self.repository, self.mirror
        return RunSource(
            identity=repository.identity,
            name=repository.name,
            server_url=repository.server_url,
            default_branch=mirror.default_branch,
            sha=event.sha,
            pushed=(event.ref,),
            more_refs=event.fixed_refs,
        )

    def _with_calls(self, plan: RunPlan) -> RunPlan:
        remotes = Remotes(self._home, self.repository.server_url, offline=False)
        try:
            whole = self.loader.resolved(plan.workflow, plan.source.sha, remotes.load_workflow)
        except InvalidInput as error:
            return structs.replace(plan, mistakes=str(error))
        return structs.replace(plan, workflow=whole)

    def _with_contexts(
        self, plan: RunPlan, change: CodeChange, payload: payloads.Payload
    ) -> RunPlan:
        github = payloads.github_context(change, dict(payload), plan.workflow, None)
        github["api_url"] = self.repository.api_url or github["api_url"]
        github["secret_source"] = _secret_source(plan, github)
        takes_inputs = change.event == "workflow_dispatch" and not plan.mistakes
        trigger = plan.workflow.triggers[change.event] if takes_inputs else Trigger()
        given, problems = _given_inputs(trigger, payload) if takes_inputs else {}, Problems()
        contexts = run_contexts(github, self.repository.vars, trigger, given, problems)
        problems.raise_errors()
        return structs.replace(plan, contexts=contexts)


def _secret_source(plan: RunPlan, github: dict[str, Any]) -> str:
    if plan.trust == "fork":
        return "None"
    is_update = github["actor"] == "dependabot[bot]" and github["event_name"] in _DEPENDABOT_EVENTS
    return "Dependabot" if is_update else "Actions"


def _completed(event: TriggerEvent, change: CodeChange) -> payloads.Payload:
    """The server's own deliveries hold only what git cannot tell."""
    payload = event.payload
    if "repository" not in payload:
        if change.event == "push":
            change.base_tip = payload["before"] if payload["before"].strip("0") else ""
            is_forced = change.tree.merge_base(change.base_tip) != change.base_tip
            payload = payload | {"forced": is_forced and change.ref.startswith("refs/heads/")}
        payload = payloads.overlay(payloads.make_payload(change), payload)
    return payload | {"ref": event.ref} if change.event == "workflow_dispatch" else payload


def _given_inputs(trigger: Trigger, payload: payloads.Payload) -> dict[str, str]:
    given = payload.get("inputs") or {}
    for name in given:
        if lookup(trigger.inputs, name) is None:
            raise HotlapError(f'the workflow has no input "{name}"{suggest(name, trigger.inputs)}')
    return {name: str(one) if type(one) is int else to_text(one) for name, one in given.items()}


class WorkflowLoader:
    """Reads a repository's workflows at a commit, straight from the mirror."""

    def __init__(self, mirror: Mirror, folder: str) -> None:
        self._mirror = mirror
        self._folder = folder
        self.workflows = lru_cache(maxsize=8)(self._workflows)
        self._parsed = lru_cache(maxsize=512)(self._parse)  # Few commits change a workflow.

    def resolved(self, workflow: Workflow, sha: str, fetch: Loader) -> Workflow:
        def called(reference: Reference, origin: Origin | None) -> Workflow | None:
            if origin or reference.kind == "remote":
                return fetch(reference, origin)
            if not (blob := self._mirror.files(sha, reference.path).get(reference.path)):
                raise invalid(reference.at, f'"{reference.text}" does not exist; correct the path')
            if isinstance(parsed := self._parsed(reference.path, blob), InvalidInput):
                raise InvalidInput(parsed.problems)
            return parsed

        return resolve_calls(workflow, called)

    def _workflows(self, sha: str) -> dict[str, Workflow | InvalidInput]:
        files = self._mirror.files(sha, f"{self._folder}/") if sha else {}
        named = (path for path in files if path.endswith((".yml", ".yaml")) and path.isprintable())
        return {path: self._parsed(path, files[path]) for path in named}

    def _parse(self, path: str, blob: str) -> Workflow | InvalidInput:
        if (data := self._mirror.read(blob, MAX_BYTES)) is None:
            return invalid(Position(path), "the file is too large for a workflow; shorten it")
        try:
            return parse_workflow(decode(data, path), path)
        except InvalidInput as error:
            return InvalidInput(error.problems)
