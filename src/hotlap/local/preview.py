"""Says what a request would run, and what its jobs would lack, without running or fetching."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.devices.hardware import Hardware
from hotlap.devices.matching import Match
from hotlap.engine.preview import JobPreview, preview
from hotlap.engine.spec import RunsOn
from hotlap.expressions import Scope, lookup
from hotlap.planning.choice import WorkflowChoice, WorkflowChooser
from hotlap.planning.platforms import THIS_MACHINE, mapped_platform, why_unavailable
from hotlap.planning.request import RunRequest
from hotlap.planning.working_tree import request_notes
from hotlap.runner import node
from hotlap.runner.actions.builtin.versions import PythonRequest, versions_in
from hotlap.runner.actions.dispatch import is_built_in
from hotlap.runner.containers.startup import read_definitions
from hotlap.runner.programs import find_node, python_search_path
from hotlap.sandbox.docker.daemon import Daemon, find_daemon
from hotlap.sandbox.host_environment import host_environment
from hotlap.sandbox.inside.tasks import pythons
from hotlap.source.change import NO_COMMIT
from hotlap.source.remotes import Remotes
from hotlap.source.workflow_files import find_action
from hotlap.worker.capacity import WorkerCapacity
from hotlap.workflow.action import Action, steps_of
from hotlap.workflow.lint import properties_read
from hotlap.workflow.model import Reference, Script, Step, Use, Workflow
from hotlap.workflow.nodes import Expression, field, text_of
from hotlap.workflow.templates import render_text

_DOCKER_COMMAND = re.compile(r"\bdocker\s+(run|build|buildx|exec|pull|create|compose|start)\b")
_GPU_OPTION = re.compile(r"--gpus\b|--runtime[= ]nvidia")
_PYTHON_INPUTS = ("python-version", "python-version-file", "freethreaded", "allow-prereleases")

Kind = Literal["action", "device", "docker", "image", "node", "python", "secret"]


class Missing(Struct, frozen=True, order=True):
    kind: Kind
    name: str
    advice: str
    fetched: bool = False  # whether the run gets it by itself, given a network


class PlannedJob(Struct, frozen=True):
    id: str
    name: str
    matrix: dict[str, Any] | None
    runs_on: list[str]
    needs: list[str]
    devices: str | None  # what it would lease
    unavailable: str | None  # why this machine cannot run it
    notes: list[str]


class PlannedWorkflow(Struct, frozen=True):
    path: str
    name: str
    triggered: bool
    reason: str
    jobs: list[PlannedJob]
    missing: list[Missing]  # what its jobs will need that is not here
    problems: list[str]
    changes: list[str] = []  # what the settings make it do differently from its file


class Plan(Struct, frozen=True):
    event: str
    workflows: list[PlannedWorkflow]
    valid: bool  # False if a mistake in a workflow would stop the run
    notes: list[str]


def plan(event: str | None = None, **options: Any) -> Plan:
    """What `run` would start with the same arguments, and why."""
    return plan_request(RunRequest(event, **options))


def plan_request(request: RunRequest, *, unfiltered_files: bool = False) -> Plan:
    """`unfiltered_files` starts a file that -W names whatever its filters say, as `run` does."""
    chooser = WorkflowChooser(request)
    chooser.problems.raise_errors()
    change = chooser.change(chooser.tree.status.head or NO_COMMIT, chooser.tree.root)
    remotes = Remotes(chooser.settings.home, chooser.tree.server_url, offline=True)
    choices = chooser.choose(change, remotes.load_kept_workflow, unfiltered_files=unfiltered_files)
    hardware, runners = Hardware(chooser.settings.devices), chooser.settings.runners
    capacity = WorkerCapacity.here(hardware, runners, request.platforms, cpu=request.cpu)
    needs = Requirements(chooser, capacity)
    workflows = [_planned_workflow(choice, chooser, needs, capacity) for choice in choices]
    notes = list(request_notes(chooser, change, [choice for choice in choices if choice.triggered]))
    for choice in choices:
        if choice.is_filtered_out and choice.file in map(request.path, request.workflows):
            notes.append(f"`hotlap run -W` starts {choice.path} whatever its filters say")
    notes += chooser.unmatched_changes(remotes)
    notes += hardware.found.warnings
    return Plan(chooser.event, workflows, not any(choice.blocks for choice in choices), notes)


class Requirements:
    """Finds what a workflow will need that this machine, or this request, does not have."""

    def __init__(self, chooser: WorkflowChooser, capacity: WorkerCapacity) -> None:
        self._chooser = chooser
        self._capacity = capacity
        self._overrides = chooser.overrides()
        self._env = host_environment(os.environ, working_tree=chooser.tree.root)
        self._remotes = Remotes(chooser.settings.home, chooser.tree.server_url, offline=True)
        self._images: dict[str, bool] = {}

    def missing(self, workflow: Workflow, jobs: list[JobPreview]) -> list[Missing]:
        found = [one for job in jobs for one in self._for_job(job)]
        for name in _secrets(workflow, self._chooser.request.selection.job_ids(workflow)):
            if lookup(self._chooser.values.secrets, name) is None:
                found.append(Missing("secret", name, f"it will be empty; pass it with -s {name}"))
        return sorted(set(found))

    def _for_job(self, preview: JobPreview) -> Iterator[Missing]:
        job, runs_on, request = preview.job, preview.runs_on, self._chooser.request
        if job.call:
            yield from self._for_fetch(job.call.reference)
        image = mapped_platform(runs_on, request.platforms) if runs_on else None
        for one in [*_images(preview), *([image] if image and image != THIS_MACHINE else [])]:
            yield from self._for_image(one)
        yield from self._for_steps(job.steps, 0)
        yield from self._for_pythons(preview)
        scripts = (text_of(step.work.text) for step in job.steps if isinstance(step.work, Script))
        options = (text_of(field(job.container, "options")), *scripts)
        match = self._capacity.fit(runs_on) if runs_on else Match()
        if match.lacks_devices:
            yield Missing("device", "GPU", "this machine lacks it; --cpu tries the jobs without")
        elif any(map(_GPU_OPTION.search, options)) and not (match.need.count or request.cpu):
            advice = "a container asks for one, but its job's labels do not; see [[runners]]"
            yield Missing("device", "GPU", advice)

    def _for_steps(self, steps: tuple[Step, ...], depth: int) -> Iterator[Missing]:
        for step in steps if depth < 4 else ():
            if self._skips(step):
                continue
            if isinstance(step.work, Script) and _DOCKER_COMMAND.search(text_of(step.work.text)):
                yield from self._for_docker()
            elif isinstance(step.work, Use):
                yield from self._for_action(
                    step, self._overrides.action_for(step.work.action), depth
                )

    def _skips(self, step: Step) -> bool:
        by_action = isinstance(step.work, Use) and self._overrides.skips(step.work.action)
        return by_action or self._overrides.skips_step(step.id, text_of(step.name))

    def _for_action(self, step: Step, reference: Reference, depth: int) -> Iterator[Missing]:
        if reference.kind == "docker":
            yield from self._for_image(reference.path)
        elif is_built_in(reference, self._overrides):
            return
        elif (action := self._read(reference)) is None:
            yield from self._for_fetch(reference)
        elif action.image.startswith("docker://"):
            yield from self._for_image(action.image.removeprefix("docker://"))
        elif action.image:
            yield from self._for_docker()
        elif action.main:
            yield from self._for_node(node.asked_for(action.using))
        else:
            yield from self._for_steps(steps_of(action, step), depth + 1)

    def _for_node(self, major: int) -> Iterator[Missing]:
        kept = node.kept_node(self._chooser.settings.home, major)
        if kept.exists() or node.installed_node(self._env, major):
            return
        if not (self._chooser.request.offline and find_node(self._env["PATH"])):  # That stands in.
            yield self._to_fetch("node", f"Node.js {major}", "the run will fetch it, and keep it")

    def _for_fetch(self, reference: Reference) -> Iterator[Missing]:
        is_remote = reference.kind == "remote"
        if is_remote and not self._remotes.kept(reference.repository, reference.ref):
            yield self._to_fetch("action", reference.text, "the run will fetch it, and keep it")

    def _to_fetch(self, kind: Kind, name: str, advice: str) -> Missing:
        if self._chooser.request.offline:
            return Missing(kind, name, "it is not here, and --offline fetches nothing")
        return Missing(kind, name, advice, fetched=True)

    def _for_pythons(self, preview: JobPreview) -> Iterator[Missing]:
        for wanted, freethreaded, prereleases in self._pythons_wanted(preview):
            request = PythonRequest.parse(
                wanted, freethreaded=freethreaded, prereleases=prereleases
            )
            try:
                if not any(map(request.accepts, self._pythons)):
                    advice = "it is not installed, so the run will try to fetch it with uv"
                    yield self._to_fetch("python", wanted, advice)
            except HotlapError as error:
                yield Missing("python", wanted, str(error))

    def _pythons_wanted(self, preview: JobPreview) -> Iterator[tuple[str, bool, bool]]:
        """As far as the job's own setup-python steps tell before any step has run."""
        scope = Scope(preview.contexts)
        for step in preview.job.steps:
            if not isinstance(use := step.work, Use) or self._skips(step):
                continue
            action = self._overrides.action_for(use.action)
            if action.name != "actions/setup-python" or not is_built_in(action, self._overrides):
                continue
            with contextlib.suppress(HotlapError):
                versions, file, *flags = (
                    render_text(field(use.inputs, name), scope) for name in _PYTHON_INPUTS
                )
                path = self._chooser.tree.root / (file or ".python-version")
                listed = versions.split("\n") if versions else versions_in(path)
                for wanted in filter(None, map(str.strip, listed)):
                    yield wanted, flags[0].lower() == "true", flags[1].lower() == "true"

    @cached_property
    def _pythons(self) -> list[pythons.Interpreter]:
        home = self._chooser.settings.home
        patterns = python_search_path(self._env, home, self._env["PATH"])
        folders = (folder for pattern in patterns for folder in glob.glob(pattern))
        return _pythons_in(tuple((folder, os.path.getmtime(folder)) for folder in folders))

    def _read(self, reference: Reference) -> Action | None:
        replacement = self._overrides.replacement(reference)
        folder = replacement and replacement.root / replacement.path
        if folder is None and reference.kind != "remote":
            folder = self._chooser.tree.root / reference.path
        elif folder is None and (kept := self._remotes.kept(reference.repository, reference.ref)):
            folder = self._remotes.tree(kept) / reference.path
        return find_action(folder) if folder else None

    @cached_property
    def _daemon(self) -> Daemon | None:
        daemon = find_daemon(self._env)
        return daemon if daemon and daemon.answers() else None

    def _for_docker(self) -> Iterator[Missing]:
        if self._daemon is None:
            yield Missing("docker", "Docker", "no daemon answers; start it, or set DOCKER_HOST")

    def _for_image(self, image: str) -> Iterator[Missing]:
        yield from self._for_docker()
        if image not in self._images:
            found = self._daemon and self._daemon.ask("image", "inspect", "--", image)
            self._images[image] = bool(found)
        if not self._images[image]:
            yield self._to_fetch("image", image, "the run will pull it")


@lru_cache(maxsize=1)
def _pythons_in(folders: tuple[tuple[str, float], ...]) -> list[pythons.Interpreter]:
    """Each must be started to be known, so the answer is kept until a folder changes."""
    return pythons.find([glob.escape(folder) for folder, _ in folders])


def _planned_workflow(
    choice: WorkflowChoice, chooser: WorkflowChooser, needs: Requirements, capacity: WorkerCapacity
) -> PlannedWorkflow:
    jobs, missing = [], []
    if choice.workflow:
        previews = preview(choice.workflow, choice.contexts, chooser.request.selection)
        jobs = [_planned_job(job, capacity) for job in previews]
        platforms = chooser.request.platforms
        running = (job for job in previews if not job.skipped and not job.left_out)
        here = [job for job in running if not why_unavailable(job.runs_on or RunsOn(), platforms)]
        missing = needs.missing(choice.workflow, here) if choice.triggered else []
    name = choice.workflow.name if choice.workflow else choice.path
    problems = [str(mistake) for mistake in choice.mistakes]
    verdict = (choice.triggered, choice.reason)
    changes = list(choice.workflow.changes) if choice.workflow else []
    return PlannedWorkflow(choice.path, name, *verdict, jobs, missing, problems, changes)


def _planned_job(preview: JobPreview, capacity: WorkerCapacity) -> PlannedJob:
    runs_on, notes = preview.runs_on, [preview.unknown] if preview.unknown else []
    if preview.skipped:
        notes = [f"skipped, as {preview.skipped}"]
    elif (preview.job.permissions or {}).get("id-token") == "write":
        notes.append("it may ask for an OIDC token, which only GitHub can give")
    match = capacity.fit(runs_on) if runs_on else Match()
    return PlannedJob(
        id=preview.id,
        name=preview.name,
        matrix=preview.matrix,
        runs_on=list(runs_on.names) if runs_on else [],
        needs=list(preview.needs),
        devices=match.summary or None,
        unavailable=preview.left_out or match.unavailable or None,
        notes=[*notes, *filter(None, [match.note])],
    )


def _images(preview: JobPreview) -> list[str]:
    """Those whose names are known before any job has run."""
    job, scope = preview.job, Scope(preview.contexts)
    try:
        own, services = read_definitions(job.container, job.services, scope)
    except HotlapError:
        return []
    return [one.image for one in (own, *services.values()) if one.image]


def _secrets(workflow: Workflow, job_ids: list[str]) -> set[str]:
    names = set(_secrets_read(workflow.env))
    for job in (workflow.jobs[job_id] for job_id in job_ids):
        names.update(_secrets_read(job.call.secrets if job.call else job))
        if job.call and job.call.inherits_secrets and job.call.workflow:
            names |= _secrets(job.call.workflow, list(job.call.workflow.jobs))
    return names


def _secrets_read(part: Any) -> Iterator[str]:
    if isinstance(part, Expression):
        yield from (name.upper() for context, name in properties_read(part) if context == "secrets")
    elif isinstance(part, Struct | tuple):
        for inner in part if isinstance(part, tuple) else msgspec.structs.astuple(part):
            yield from _secrets_read(inner)
