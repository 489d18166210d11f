"""A composite action: steps in a scope of their own."""

from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.runner.action_loader import LoadedAction
from hotlap.runner.steps import contexts, lifecycle
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.running_step import RunningStep, Work
from hotlap.runner.steps.state import Frame
from hotlap.workflow.action import steps_of
from hotlap.workflow.templates import render_text

MAX_DEPTH = 10


def inner_frame(job: RunningJob, outer: Frame, step_id: str, loaded: LoadedAction) -> Frame:
    if len(outer.address) >= MAX_DEPTH:
        raise HotlapError(f"composite actions nest deeper than {MAX_DEPTH} levels; flatten them")
    address = (*outer.address, step_id)
    github = {"action": address[0], "action_path": job.target.path(loaded.folder)}
    return structs.replace(
        outer,
        origin=loaded.origin,
        status="success",
        steps={},
        results={},
        github=loaded.github | github,
        inputs={},
        defaults={},
        address=address,
    )


async def run_composite(step: RunningStep, loaded: LoadedAction, do_work: Work) -> None:
    frame = inner_frame(step.job, step.frame, step.step.id, loaded)
    frame.inputs = step.action_inputs(loaded.action)
    frame.env = step.frame.env | step.own_env
    frame.log = step.log
    step.has_steps = True
    was_cancelled = step.job.status == "cancelled"
    try:
        for inner in steps_of(loaded.action, step.step):
            result = await lifecycle.run_step(step.job, frame, inner, do_work)
            lifecycle.record(frame, inner, result)
            if result.conclusion in ("failure", "cancelled"):
                step.job.failed_inside.setdefault(frame.address, (inner, frame))
            lifecycle.merge_status(frame, result.conclusion)
            if step.job.status == "cancelled" and not was_cancelled:
                lifecycle.merge_status(frame, "cancelled")
    finally:
        scope = contexts.scope_of(step.job, frame)
        step.outputs |= {name: render_text(v, scope) for name, v in loaded.action.outputs.items()}
    if frame.status != "success":
        raise lifecycle.StepEnded(frame.status)
