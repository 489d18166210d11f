"""Sends a step to the code that does its kind of work."""

import importlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from hotlap.common.errors import HotlapError
from hotlap.planning.overrides import Overrides
from hotlap.runner.actions.composite import inner_frame, run_composite
from hotlap.runner.actions.javascript import run_javascript
from hotlap.runner.actions.manifests import LoadedAction, locate
from hotlap.runner.actions.script import run_script
from hotlap.runner.running_job import Frame, RunningJob, Stage, Work
from hotlap.runner.steps.running_step import RunningStep
from hotlap.workflow.action import Action
from hotlap.workflow.model import Origin, Reference, Script, Step, Use
from hotlap.workflow.nodes import text_of

# Each is imported when it is first used.
BUILT_INS = {
    "actions/cache": "cache:restore_and_save",
    "actions/cache/restore": "cache:restore_only",
    "actions/cache/save": "cache:save_only",
    "actions/checkout": "checkout:checkout",
    "actions/download-artifact": "download_artifact:download",
    "actions/setup-python": "setup_python:setup_python",
    "actions/upload-artifact": "upload_artifact:upload",
    "actions/upload-artifact/merge": "upload_artifact:merge",
    "astral-sh/setup-uv": "setup_uv:setup_uv",
    "nick-fields/retry": "retry:retry",
    "nick-invision/retry": "retry:retry",
}


class ActionPost(Struct, frozen=True, tag=True):
    """The work of an action's post step."""

    action: Action
    folder: str
    origin: Origin | None
    github: dict[str, str]

    async def __call__(self, step: RunningStep) -> None:
        located = LoadedAction(self.action, Path(self.folder), self.origin, self.github)
        await _run_entry(located, "post", step)


def is_built_in(reference: Reference, overrides: Overrides) -> bool:
    return reference.name in BUILT_INS and not overrides.replacement(reference)


async def do_work(step: RunningStep) -> None:
    work = step.step.work
    if isinstance(work, Script):
        await run_script(step, work)
        return
    assert isinstance(work, Use)
    if is_built_in(work.action, step.job.run.overrides):
        module, _, name = BUILT_INS[work.action.name].partition(":")
        built_in: Work = getattr(importlib.import_module(f"{__package__}.builtin.{module}"), name)
        await built_in(step)
    else:
        await _run_action(step, work.action)


async def pre_stages(job: RunningJob, frame: Frame, steps: Sequence[Step]) -> list[Stage]:
    """Fetches the steps' actions, so that a missing one fails the job at once."""
    stages = []
    for step in steps:
        if isinstance(step.work, Use) and _is_fetched(job, step, step.work.action):
            try:
                stages += await _pre_stages_of(job, frame, step, step.work.action)
            except HotlapError:
                # A step with a condition may never need its action. If it does, it fails then.
                if step.condition.source == "success()" and not step.continue_on_error:
                    raise
    return stages


def _is_fetched(job: RunningJob, step: Step, reference: Reference) -> bool:
    overrides = job.run.overrides
    left_out = overrides.skips(reference) or overrides.skips_step(step.id, text_of(step.name))
    elsewhere = reference.kind in ("remote", "self") or overrides.replacement(reference)
    return bool(elsewhere) and not left_out and not is_built_in(reference, overrides)


async def _pre_stages_of(
    job: RunningJob, frame: Frame, step: Step, reference: Reference
) -> list[Stage]:
    located = await locate(job, frame, reference)
    if located.action.using == "composite":
        inner = inner_frame(job, frame, step.id, located)
        return await pre_stages(job, inner, located.action.steps)
    if pre := located.action.pre:
        early = structs.replace(step, condition=pre.condition, background=False)
        return [Stage(early, frame, partial(_run_entry, located, "pre"))]
    return []


async def _run_action(step: RunningStep, reference: Reference) -> None:
    located = await locate(step.job, step.frame, reference)
    if located.action.using == "composite":
        await run_composite(step, located, do_work)
        return
    if located.action.pre and reference.kind == "local":
        step.note(f"as on GitHub, the pre step of the local action {reference.text} did not run")
    await _run_entry(located, "main", step)


async def _run_entry(located: LoadedAction, stage: str, step: RunningStep) -> None:
    action = located.action
    if action.post and stage != "post":
        post = ActionPost(action, str(located.folder), located.origin, located.github)
        step.defer(post, action.post.condition.source)
    part = {"pre": action.pre, "post": action.post}.get(stage)
    step.scope = step.scope.extended(github=step.scope.contexts["github"] | located.github)
    if action.using == "docker":
        from hotlap.runner.actions.docker_action import run_docker_action

        await run_docker_action(step, located, part.entry if part else action.main)
    else:
        await run_javascript(step, located, part.entry if part else action.main)
