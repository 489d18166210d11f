"""A job's background steps. What each does becomes visible only when it is waited for."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import structs

from hotlap.runner.steps import lifecycle
from hotlap.runner.steps.lifecycle import ReadyStep, StepEnded
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.running_step import RunningStep, Work
from hotlap.runner.steps.state import Exports, StepResult
from hotlap.workflow.model import Cancel, Step, Wait

MAX_AT_ONCE = 10


class _Running(NamedTuple):
    ready: ReadyStep
    task: asyncio.Task[StepResult]


class BackgroundSteps:
    def __init__(self, job: RunningJob, on_exports: Callable[[str, Exports], None]) -> None:
        """`on_exports` gets a step's id and what it has exported, once that is visible."""
        self._job = job
        self._on_exports = on_exports
        self._slots = asyncio.Semaphore(MAX_AT_ONCE)
        self._running: dict[str, _Running] = {}
        self._failed: set[str] = set()

    def start(self, step: Step, work: Work) -> StepResult | None:
        """The result, if the step is over without having started."""
        frame = self._job.frame
        own = structs.replace(frame, layers=(*frame.layers, Exports()))
        prepared = lifecycle.prepare(self._job, own, step)
        if not isinstance(prepared, ReadyStep):
            return prepared
        task = asyncio.create_task(self._perform(prepared, work))
        self._running[step.id] = _Running(prepared, task)
        return None

    async def control(self, step: RunningStep) -> None:
        """The work of a `wait`, `wait-all` or `cancel` step."""
        work = step.step.work
        if isinstance(work, Cancel):
            if running := self._running.get(work.step_id):
                running.ready.stopped.set_result(None)
            await self._collect([work.step_id], step)
            return
        assert isinstance(work, Wait)
        step_ids = list(self._running) if work.step_ids is None else work.step_ids
        await self._collect(step_ids, step)
        if self._failed & set(step_ids):
            raise StepEnded("failure")

    def unsettled(self) -> set[str]:
        """The ids of those that have not been waited for, or have failed."""
        return self._running.keys() | self._failed

    async def finish(self) -> set[str]:
        """The wait before the post steps. Gives the ids of those that failed, and fail the job."""
        await self._collect(list(self._running), None)
        return self._failed

    async def _perform(self, ready: ReadyStep, work: Work) -> StepResult:
        async with self._slots:
            was_cancelled = ready.run.scope.contexts["job"]["status"] == "cancelled"
            if ready.stopped.done() or (self._job.status == "cancelled" and not was_cancelled):
                ready.run.log.finish("cancelled", "cancelled")
                return StepResult("cancelled", "cancelled")
            return await lifecycle.perform(ready, work)

    async def _collect(self, step_ids: Iterable[str], waiter: RunningStep | None) -> None:
        for step_id in step_ids:
            if step_id in self._running:
                ready, task = self._running[step_id]
                result = await asyncio.shield(task)
                del self._running[step_id]
                self._job.frame.layers[-1].add(ready.run.frame.layers[-1])
                self._on_exports(step_id, ready.run.frame.layers[-1])
                lifecycle.record(self._job.frame, ready.run.step, result)
                if result.conclusion == "failure":
                    self._failed.add(step_id)
                if waiter:
                    waiter.log.line(f"{ready.run.log.name}: {result.conclusion}")
