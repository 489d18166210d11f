"""Sends a step to the code that does its kind of work."""

import importlib
from collections.abc import Sequence
from functools import partial

from msgspec import Struct, structs

from hotlap.common.errors import HotlapError
from hotlap.planning.overrides import Overrides
from hotlap.runner.action_loader import LoadedAction
from hotlap.runner.actions.composite import inner_frame, run_composite
from hotlap.runner.actions.script import run_script
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.running_step import RunningStep, Work
from hotlap.runner.steps.state import ActionPost, Frame, SaveCache
from hotlap.workflow.action import steps_of
from hotlap.workflow.model import Reference, Script, Step, Use
from hotlap.workflow.nodes import text_of

# The module in `builtin`, which is imported when it is first used, and the function in it.
BUILT_INS = {
    "actions/cache": ("cache", "restore_and_save"),
    "actions/cache/restore": ("cache", "restore_only"),
    "actions/cache/save": ("cache", "save_only"),
    "actions/checkout": ("checkout", "checkout"),
    "actions/download-artifact": ("artifacts", "download"),
    "actions/setup-python": ("setup_python", "setup_python"),
    "actions/upload-artifact": ("artifacts", "upload"),
    "actions/upload-artifact/merge": ("artifacts", "merge"),
    "astral-sh/setup-uv": ("setup_uv", "setup_uv"),
    "nick-fields/retry": ("retry", "retry"),
    "nick-invision/retry": ("retry", "retry"),
}


class PreStep(Struct, frozen=True):
    step: Step
    frame: Frame
    work: Work


def is_built_in(reference: Reference, overrides: Overrides) -> bool:
    return reference.name in BUILT_INS and not overrides.replacement(reference)


async def do_work(step: RunningStep) -> None:
    work = step.step.work
    if isinstance(work, Script):
        await run_script(step, work)
        return
    assert isinstance(work, Use)
    if is_built_in(work.action, step.job.run.overrides):
        await _run_built_in(*BUILT_INS[work.action.name], step)
    else:
        await _run_action(step, work.action)


async def do_post(work: ActionPost | SaveCache, step: RunningStep) -> None:
    if isinstance(work, SaveCache):
        from hotlap.runner.actions.builtin.cache import save_unless_hit
        from hotlap.runner.actions.builtin.interface import ActionStep

        await save_unless_hit(ActionStep(step), work)
    else:
        folder = step.target.host_path(work.folder)
        loaded = LoadedAction(work.action, folder, work.origin, work.github)
        await _run_entry(loaded, "post", step)


async def pre_steps(job: RunningJob, frame: Frame, steps: Sequence[Step]) -> list[PreStep]:
    """Fetches the steps' actions, so that a missing one fails the job at once."""
    pres = []
    for step in steps:
        if isinstance(step.work, Use) and _is_fetched(job, step, step.work.action):
            try:
                pres += await _pre_steps_of(
                    job, frame, step, job.run.overrides.action_for(step.work.action)
                )
            except HotlapError:
                # A step with a condition may never need its action. If it does, it fails then.
                if step.condition.source == "success()" and not step.continue_on_error:
                    raise
    return pres


def _is_fetched(job: RunningJob, step: Step, reference: Reference) -> bool:
    overrides = job.run.overrides
    left_out = overrides.skips(reference) or overrides.skips_step(step.id, text_of(step.name))
    reference = overrides.action_for(reference)
    elsewhere = reference.kind in ("remote", "self") or overrides.replacement(reference)
    return bool(elsewhere) and not left_out and not is_built_in(reference, overrides)


async def _pre_steps_of(
    job: RunningJob, frame: Frame, step: Step, reference: Reference
) -> list[PreStep]:
    loaded = await job.actions.load(reference, frame.origin)
    if loaded.action.using == "composite":
        inner = inner_frame(job, frame, step.id, loaded)
        return await pre_steps(job, inner, steps_of(loaded.action, step))
    if pre := loaded.action.pre:
        early = structs.replace(step, condition=pre.condition, background=False)
        return [PreStep(early, frame, partial(_run_entry, loaded, "pre"))]
    return []


async def _run_built_in(module: str, function: str, step: RunningStep) -> None:
    from hotlap.runner.actions.builtin.interface import ActionStep

    action = getattr(importlib.import_module(f".builtin.{module}", __package__), function)
    await action(ActionStep(step))


async def _run_action(step: RunningStep, reference: Reference) -> None:
    loaded = await step.job.actions.load(reference, step.frame.origin)
    if loaded.action.using == "composite":
        await run_composite(step, loaded, do_work)
        return
    if loaded.action.pre and reference.kind == "local":
        step.note(f"as on GitHub, the pre step of the local action {reference.text} did not run")
    await _run_entry(loaded, "main", step)


async def _run_entry(loaded: LoadedAction, stage: str, step: RunningStep) -> None:
    action = loaded.action
    if action.post and stage != "post":
        post = ActionPost(action, step.target.path(loaded.folder), loaded.origin, loaded.github)
        step.defer(post, action.post.condition.source)
    part = {"pre": action.pre, "post": action.post}.get(stage)
    step.scope = step.scope.extended(github=step.scope.contexts["github"] | loaded.github)
    if action.using == "docker":
        from hotlap.runner.actions.docker_action import run_docker_action

        await run_docker_action(step, loaded, part.entry if part else action.main)
    else:
        from hotlap.runner.actions.javascript import run_javascript

        await run_javascript(step, loaded, part.entry if part else action.main)
