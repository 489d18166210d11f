"""Finds the folder of the action that a step uses, and reads its action.yml."""

import asyncio
import shutil
from pathlib import Path

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import in_daemon_thread
from hotlap.common.text import read_text
from hotlap.runner.running_job import Frame, RunningJob
from hotlap.runner.steps.running_step import RunningStep
from hotlap.source.remotes import export_commit
from hotlap.workflow.action import MANIFEST_NAMES, Action, docker_action, parse_action
from hotlap.workflow.model import Origin, Reference, Use
from hotlap.workflow.templates import render_text, render_texts


class LoadedAction(Struct, frozen=True):
    action: Action
    folder: Path
    origin: Origin | None  # what `$/` means in its steps
    github: dict[str, str]  # what it adds to the `github` context


async def locate(job: RunningJob, frame: Frame, reference: Reference) -> LoadedAction:
    origin, github = frame.origin, {"action_repository": "", "action_ref": ""}
    if replacement := job.run.overrides.replacement(reference):
        job.note(f"replaced the action {reference.text} with {replacement}")
        folder = await _copied(job, replacement, Path("_replaced", *replacement.parts[1:]))
    elif reference.kind == "docker":
        return LoadedAction(docker_action(reference.text), job.folder.workspace, origin, github)
    elif reference.kind == "local":
        folder = job.folder.workspace / reference.path
    elif reference.kind == "self" and origin is None:
        folder = await _own_repository(job) / reference.path
    else:
        if origin is None or reference.kind == "remote":
            origin = await _fetch(job, reference)
        tree = job.machine.remotes.tree(origin)
        folder = await _copied(job, tree, Path(origin.repository, origin.ref)) / reference.path
        github = {"action_repository": origin.repository, "action_ref": origin.ref}
    return LoadedAction(_read(job, folder, reference), folder, origin, github)


def action_inputs(step: RunningStep, action: Action) -> dict[str, str]:
    """What the step passes, over the action's defaults."""
    given = passed_inputs(step)
    declared = {name.lower(): one for name, one in action.inputs.items()}
    known = declared.keys() | ({"args", "entrypoint"} if action.using == "docker" else set())
    is_bare_image = action.using == "docker" and not declared
    if not is_bare_image and (unexpected := [name for name in given if name not in known]):
        step.log.warning(
            f"Unexpected input(s) {unexpected}, valid inputs are {list(action.inputs)}"
        )
    for name in given.keys() & declared.keys():
        if message := declared[name].deprecation:
            step.log.warning(f"Input '{name}' has been deprecated with message: {message}")
    missing = {name: one for name, one in declared.items() if name not in given}
    return given | {name: render_text(one.default, step.scope) for name, one in missing.items()}


def passed_inputs(step: RunningStep) -> dict[str, str]:
    assert isinstance(step.step.work, Use)
    passed = render_texts(step.step.work.inputs, step.scope)
    return {name.lower(): value for name, value in passed.items()}


def input_variables(inputs: dict[str, str]) -> dict[str, str]:
    return {f"INPUT_{name.replace(' ', '_').upper()}": value for name, value in inputs.items()}


async def _fetch(job: RunningJob, reference: Reference) -> Origin:
    try:
        fetched = await in_daemon_thread(
            job.machine.remotes.fetch, reference.repository, reference.ref
        )
    except HotlapError as error:
        ways = f"--skip-action {reference.name} leaves it out, and --action {reference.name}=PATH"
        raise HotlapError(f"{reference.at}: {error}\n{ways} replaces it") from None
    if fetched.caveat:
        job.note(fetched.caveat)
    return fetched.origin


async def _copied(job: RunningJob, source: Path, name: Path) -> Path:
    """Each job has its own copy, since actions write into their folders."""
    target = job.folder.actions / name
    async with job.copying:
        if not target.exists():
            if not source.is_dir():
                raise HotlapError(f"{source} is not a folder; give the folder of an action")
            await asyncio.to_thread(shutil.copytree, source, target, symlinks=True)
    return target


async def _own_repository(job: RunningJob) -> Path:
    snapshot, target = job.run.snapshot, job.folder.actions / "_self"
    async with job.copying:
        if not target.exists():
            await asyncio.to_thread(export_commit, Path(snapshot.origin), snapshot.sha, target)
    return target


def _read(job: RunningJob, folder: Path, reference: Reference) -> Action:
    for name in MANIFEST_NAMES:
        if (folder / name).is_file():
            shown = f"{reference.text.removeprefix('./').rstrip('/')}/{name}".lstrip("/")
            return parse_action(read_text(job.readable(folder / name), shown), shown)
    for name in ("Dockerfile", "dockerfile"):
        if (folder / name).is_file():
            return docker_action(name)
    fix = "run actions/checkout before it" if reference.kind == "local" else "check its path"
    raise HotlapError(f"{reference.at}: {reference.text} has no action.yml or Dockerfile; {fix}")
