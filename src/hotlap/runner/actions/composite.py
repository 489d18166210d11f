"""A composite action: steps in a scope of their own."""

from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.runner import contexts, steps
from hotlap.runner.actions.manifests import Located, action_inputs
from hotlap.runner.job_state import Frame, JobState, Work
from hotlap.runner.step import StepRun
from hotlap.workflow.templates import render_text

MAX_DEPTH = 10


def inner_frame(job: JobState, outer: Frame, step_id: str, located: Located) -> Frame:
    if len(outer.address) >= MAX_DEPTH:
        raise HotlapError(f"composite actions nest deeper than {MAX_DEPTH} levels; flatten them")
    address = (*outer.address, step_id)
    github = {"action": address[0], "action_path": job.place.path(located.folder)}
    return structs.replace(
        outer,
        origin=located.origin,
        status="success",
        steps={},
        results={},
        github=located.github | github,
        inputs={},
        address=address,
    )


async def run_composite(step: StepRun, located: Located, do_work: Work) -> None:
    frame = inner_frame(step.job, step.frame, step.step.id, located)
    frame.inputs = action_inputs(step, located.action)
    frame.env = step.frame.env | step.own_env
    frame.log = step.log
    step.has_steps = True
    was_cancelled = step.job.status == "cancelled"
    try:
        for inner in located.action.steps:
            result = await steps.run_step(step.job, frame, inner, do_work)
            steps.record(frame, inner, result)
            steps.merge_status(frame, result.conclusion)
            if step.job.status == "cancelled" and not was_cancelled:
                steps.merge_status(frame, "cancelled")
    finally:
        scope = contexts.scope_of(step.job, frame)
        step.outputs |= {name: render_text(v, scope) for name, v in located.action.outputs.items()}
    if frame.status != "success":
        raise steps.Ended(frame.status)
