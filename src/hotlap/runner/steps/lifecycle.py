"""Runs steps: their conditions, names, timeouts, cancellation and results."""

import asyncio

from msgspec import Struct, field, structs

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import CancelScope
from hotlap.events import Conclusion
from hotlap.expressions import CaseSensitive, Scope
from hotlap.runner.logs.job_logger import StepLog
from hotlap.runner.steps import contexts
from hotlap.runner.steps.command_files import CommandFiles
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.running_step import RunningStep, Work
from hotlap.runner.steps.state import Frame, StepResult
from hotlap.workflow.model import Cancel, Script, Step, Use
from hotlap.workflow.nodes import text_of
from hotlap.workflow.templates import holds, render_flag, render_number, render_text, render_texts


class StepEnded(Exception):
    """Ends a step whose log already says why."""

    def __init__(self, outcome: Conclusion) -> None:
        self.outcome = outcome


class ReadyStep(Struct):
    """A step whose condition holds."""

    run: RunningStep
    stopped: asyncio.Future[None] = field(default_factory=asyncio.Future)  # by a `cancel` step


async def run_step(
    job: RunningJob, frame: Frame, step: Step, work: Work, prefix: str = ""
) -> StepResult:
    prepared = prepare(job, frame, step, prefix)
    return await perform(prepared, work) if isinstance(prepared, ReadyStep) else prepared


def record(frame: Frame, step: Step, result: StepResult) -> None:
    frame.results[step.id] = result
    if not step.id.startswith("__"):
        fields = {"outputs": result.outputs, "outcome": result.outcome}
        frame.steps[step.id] = fields | {"conclusion": result.conclusion}


def merge_status(frame: Frame, conclusion: Conclusion) -> None:
    if frame.status != "cancelled" and conclusion in ("failure", "cancelled"):
        frame.status = "failure" if conclusion == "failure" else "cancelled"


def files_and_scope(job: RunningJob, frame: Frame, step: Step) -> tuple[CommandFiles, Scope]:
    environment = job.environment
    folder = environment.folder.command_files
    files = CommandFiles(folder, environment.file_number(), environment.readable)
    github = files.paths(job.target.path(folder)) | ({} if frame.address else {"action": step.id})
    return files, contexts.scope_of(job, frame, github)


def prepare(job: RunningJob, frame: Frame, step: Step, prefix: str = "") -> ReadyStep | StepResult:
    files, scope = files_and_scope(job, frame, step)
    env, mistake, wanted = {}, None, False
    try:
        env = render_texts(step.env, scope)
        scope = scope.extended(env=CaseSensitive(scope.contexts["env"] | env)) if env else scope
        wanted = not job.environment.interrupts.killed.done() and holds(step.condition, scope)
    except HotlapError as error:
        mistake = str(error)
    name = prefix + step_name(step, scope)
    log = frame.log or job.log.new_step(name)
    if mistake:
        log.error(mistake)
        return _finish(frame, log, StepResult("failure", "failure"))
    if not wanted or _skipped_on_request(job, step, name):
        return _finish(frame, log, StepResult("skipped", "skipped"))
    return ReadyStep(RunningStep(job, frame, _with_other_action(job, step), scope, env, log, files))


async def perform(ready: ReadyStep, work: Work) -> StepResult:
    run = ready.run
    run.log.start()
    try:
        outcome = await _supervise(ready, work)
    except HotlapError as error:
        run.log.error(str(error))
        outcome = "failure"
    run.job.has_failed_step |= outcome == "failure"
    tolerated = outcome == "failure" and _may_fail(run)
    if outcome == "failure" and not (tolerated and run.frame.log):
        run.log.failed_script = run.log.failed_script or run.script
    result = StepResult(outcome, "success" if tolerated else outcome, run.outputs)
    return _finish(run.frame, run.log, result)


def step_name(step: Step, scope: Scope) -> str:
    node = step.name or (step.work.text if isinstance(step.work, Script) else None)
    try:
        text = render_text(node, scope) if node is step.name else text_of(node)
    except HotlapError:
        text = text_of(node)
    first_line = text.strip().partition("\n")[0]
    if step.name and first_line:
        return first_line
    if isinstance(step.work, Script | Use):
        return f"Run {step.work.action.text if isinstance(step.work, Use) else first_line}"
    return f"Cancel {step.work.step_id}" if isinstance(step.work, Cancel) else "Wait"


def name_in_job(job: RunningJob, step: Step) -> str:
    """Of one of the job's own steps, as things stand."""
    return step_name(step, contexts.scope_of(job, job.frame))


def _skipped_on_request(job: RunningJob, step: Step, name: str) -> bool:
    overrides = job.run.overrides
    if overrides.skips_step(step.id, name):
        job.log.note(f'skipped the step "{name}", as asked')
    elif isinstance(step.work, Use) and overrides.skips(step.work.action):
        job.log.note(f"skipped the action {step.work.action.text}, as asked")
    else:
        return False
    return True


def _with_other_action(job: RunningJob, step: Step) -> Step:
    use = step.work
    if (
        not isinstance(use, Use)
        or (other := job.run.overrides.action_for(use.action)) == use.action
    ):
        return step
    job.log.note(f"replaced the action {use.action.text} with {other.text}")
    return structs.replace(step, work=Use(other, use.inputs))


def _finish(frame: Frame, log: StepLog, result: StepResult) -> StepResult:
    if not frame.log:
        log.finish(result.outcome, result.conclusion)
    return result


def _may_fail(run: RunningStep) -> bool:
    try:
        return render_flag(run.step.continue_on_error, run.scope)
    except HotlapError as error:
        run.log.error(str(error))
        return False


async def _supervise(ready: ReadyStep, work: Work) -> Conclusion:
    run = ready.run
    minutes = render_number(run.step.timeout_minutes, run.scope) or 0
    interrupts = run.job.environment.interrupts
    ends = {ready.stopped: _always, interrupts.killed: _always}
    if not interrupts.cancelled.done():
        ends[interrupts.cancelled] = lambda: not _outlives_cancellation(run)
    with CancelScope(minutes * 60 if minutes > 0 else None, ends) as scope:
        outcome = await _attempt(run, work)
    if scope.timed_out:
        raise HotlapError(f"The step timed out after {minutes:g} minutes.")
    if not scope.cancelled:
        return "cancelled" if outcome == "failure" and interrupts.killed.done() else outcome
    if not ready.stopped.done():
        run.log.line("##[error]The operation was canceled.")
    return "cancelled"


def _always() -> bool:
    return True


def _outlives_cancellation(run: RunningStep) -> bool:
    if run.step.background:
        return False
    try:
        scope = contexts.with_status(run.scope, "cancelled", "cancelled")
        return run.has_steps or holds(run.step.condition, scope)
    except HotlapError:
        return False


async def _attempt(run: RunningStep, work: Work) -> Conclusion:
    outcome: Conclusion = "success"
    try:
        run.restore_temp()
        if not isinstance(run.step.work, Script):  # That does it while its command is prepared.
            run.create_files()
        await work(run)
    except StepEnded as ended:
        outcome = ended.outcome
    except (HotlapError, OSError) as error:
        run.log.error(str(error))
        outcome = "failure"
    finally:
        run.read_files()
    await run.read_declared_artifacts()
    return "failure" if run.failed and outcome == "success" else outcome
