"""Takes a job through its steps in order: pre steps, its own, and post steps."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from hotlap.runner.actions.dispatch import PreStep, do_post, do_work
from hotlap.runner.checkpoints.progress import ProgressTracker
from hotlap.runner.steps import lifecycle
from hotlap.runner.steps.background import BackgroundSteps
from hotlap.runner.steps.running_step import Work
from hotlap.runner.steps.state import Frame, StepResult
from hotlap.workflow.model import Cancel, Step, Use, Wait

if TYPE_CHECKING:
    from hotlap.runner.checkpoints.resume import JobResumer
    from hotlap.runner.warm.job import WarmJob

_StepHook = Callable[[Step], Awaitable[None]]
_UPLOAD = "actions/upload-artifact"


class StepSequence:
    def __init__(self, progress: ProgressTracker, before: _StepHook, on_failure: _StepHook) -> None:
        """`before` is called ahead of each of the job's own steps that is not passed over.

        `on_failure` is called for the step that fails the job, before any other runs.
        """
        self._job = progress.job
        self._progress = progress
        self._before = before
        self._on_failure = on_failure
        self._background = BackgroundSteps(progress.job, progress.add_exports)

    async def run(
        self, pres: Sequence[PreStep], resumer: "JobResumer | None", warm: "WarmJob | None"
    ) -> None:
        own, unsettled = self._job.spec.job.steps, self._background.unsettled
        for pre in pres:
            await self._run_extra("Pre ", pre.frame, pre.step, pre.work)
        for count, step in enumerate(own):
            if resumer and step.id in resumer.done:
                resumer.pass_over(self._job, step)
            else:
                self._progress.before(step, count, unsettled())
                await self._progress.files.hand_to(step.id, *unsettled())
                await self._progress.untracked.mark(step.id, has_background=bool(unsettled()))
                await (warm.take(count, self._run_step) if warm else self._run_step(step))
                if resumer:
                    await resumer.after_step(self._job)
        self._progress.before(None, len(own), unsettled())
        if failed := await self._background.finish():
            first = next(step for step in own if step.id in failed)
            await self._ended(first, StepResult("failure", "failure"))
        self._progress.before(None, len(own), unsettled())
        if warm:
            await warm.finish()
        while self._job.posts.pending:
            _, post = self._job.posts.pending.popitem()
            await self._run_extra("Post ", post.frame, post.step, partial(do_post, post.work))
        if warm:
            await warm.check()

    async def _run_step(self, step: Step) -> None:
        await self._before(step)
        work = self._background.control if isinstance(step.work, Wait | Cancel) else do_work
        if step.background:
            result = self._background.start(step, work)
        else:
            result = await lifecycle.run_step(self._job, self._job.frame, step, work)
        if result:
            lifecycle.record(self._job.frame, step, result)
            await self._ended(step, result)

    async def _run_extra(self, prefix: str, frame: Frame, step: Step, work: Work) -> None:
        await self._ended(step, await lifecycle.run_step(self._job, frame, step, work, prefix))

    async def _ended(self, step: Step, result: StepResult) -> None:
        only_reads = isinstance(step.work, Use) and step.work.action.name == _UPLOAD
        may_have_written = result.outcome != "skipped" and not only_reads
        self._progress.went_on |= self._progress.has_failed and may_have_written
        was_passing = self._job.status == "success"
        lifecycle.merge_status(self._job.frame, result.conclusion)
        if was_passing and self._job.status == "failure":
            await self._on_failure(step)
