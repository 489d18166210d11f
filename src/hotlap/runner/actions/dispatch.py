"""Sends a step to the code that does its kind of work."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from hotlap.common.errors import HotlapError
from hotlap.planning.overrides import Overrides
from hotlap.runner.action_loader import LoadedAction
from hotlap.runner.actions.composite import inner_frame, run_composite
from hotlap.runner.actions.javascript import run_javascript
from hotlap.runner.actions.script import run_script
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.running_step import RunningStep, Work
from hotlap.runner.steps.state import ActionPost, Frame, SaveCache
from hotlap.workflow.model import Reference, Script, Step, Use
from hotlap.workflow.nodes import text_of

# `_run_built_in` finds the code of each.
_BUILT_INS = """actions/cache actions/cache/restore actions/cache/save actions/checkout
    actions/download-artifact actions/setup-python actions/upload-artifact
    actions/upload-artifact/merge astral-sh/setup-uv nick-fields/retry nick-invision/retry"""


class PreStep(Struct, frozen=True):
    step: Step
    frame: Frame
    work: Work


def is_built_in(reference: Reference, overrides: Overrides) -> bool:
    return reference.name in _BUILT_INS.split() and not overrides.replacement(reference)


async def do_work(step: RunningStep) -> None:
    work = step.step.work
    if isinstance(work, Script):
        await run_script(step, work)
        return
    assert isinstance(work, Use)
    if is_built_in(work.action, step.job.run.overrides):
        await _run_built_in(work.action.name, step)
    else:
        await _run_action(step, work.action)


async def do_post(work: ActionPost | SaveCache, step: RunningStep) -> None:
    if isinstance(work, SaveCache):
        from hotlap.runner.actions.builtin.cache import save_unless_hit
        from hotlap.runner.actions.builtin.interface import ActionStep

        await save_unless_hit(ActionStep(step), work)
    else:
        loaded = LoadedAction(work.action, Path(work.folder), work.origin, work.github)
        await _run_entry(loaded, "post", step)


async def pre_steps(job: RunningJob, frame: Frame, steps: Sequence[Step]) -> list[PreStep]:
    """Fetches the steps' actions, so that a missing one fails the job at once."""
    pres = []
    for step in steps:
        if isinstance(step.work, Use) and _is_fetched(job, step, step.work.action):
            try:
                pres += await _pre_steps_of(job, frame, step, step.work.action)
            except HotlapError:
                # A step with a condition may never need its action. If it does, it fails then.
                if step.condition.source == "success()" and not step.continue_on_error:
                    raise
    return pres


def _is_fetched(job: RunningJob, step: Step, reference: Reference) -> bool:
    overrides = job.run.overrides
    left_out = overrides.skips(reference) or overrides.skips_step(step.id, text_of(step.name))
    elsewhere = reference.kind in ("remote", "self") or overrides.replacement(reference)
    return bool(elsewhere) and not left_out and not is_built_in(reference, overrides)


async def _pre_steps_of(
    job: RunningJob, frame: Frame, step: Step, reference: Reference
) -> list[PreStep]:
    loaded = await job.actions.load(reference, frame.origin)
    if loaded.action.using == "composite":
        inner = inner_frame(job, frame, step.id, loaded)
        return await pre_steps(job, inner, loaded.action.steps)
    if pre := loaded.action.pre:
        early = structs.replace(step, condition=pre.condition, background=False)
        return [PreStep(early, frame, partial(_run_entry, loaded, "pre"))]
    return []


async def _run_built_in(name: str, step: RunningStep) -> None:  # noqa: C901 (a table)
    """Each is imported when it is first used."""
    from hotlap.runner.actions.builtin.interface import ActionStep

    match name:
        case "actions/cache":
            from hotlap.runner.actions.builtin.cache import restore_and_save as action
        case "actions/cache/restore":
            from hotlap.runner.actions.builtin.cache import restore_only as action
        case "actions/cache/save":
            from hotlap.runner.actions.builtin.cache import save_only as action
        case "actions/checkout":
            from hotlap.runner.actions.builtin.checkout import checkout as action
        case "actions/download-artifact":
            from hotlap.runner.actions.builtin.artifacts import download as action
        case "actions/setup-python":
            from hotlap.runner.actions.builtin.setup_python import setup_python as action
        case "actions/upload-artifact":
            from hotlap.runner.actions.builtin.artifacts import upload as action
        case "actions/upload-artifact/merge":
            from hotlap.runner.actions.builtin.artifacts import merge as action
        case "astral-sh/setup-uv":
            from hotlap.runner.actions.builtin.setup_uv import setup_uv as action
        case "nick-fields/retry" | "nick-invision/retry":
            from hotlap.runner.actions.builtin.retry import retry as action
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
        post = ActionPost(action, str(loaded.folder), loaded.origin, loaded.github)
        step.defer(post, action.post.condition.source)
    part = {"pre": action.pre, "post": action.post}.get(stage)
    step.scope = step.scope.extended(github=step.scope.contexts["github"] | loaded.github)
    if action.using == "docker":
        from hotlap.runner.actions.docker_action import run_docker_action

        await run_docker_action(step, loaded, part.entry if part else action.main)
    else:
        await run_javascript(step, loaded, part.entry if part else action.main)
