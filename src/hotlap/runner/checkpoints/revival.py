"""The two ends of a job's life: taking over a failed job's remains, and leaving its own.

A job that starts afresh and passes needs neither, so what they take is imported late.
"""

from __future__ import annotations

import asyncio
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from msgspec import structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.engine.spec import JobSpec
from hotlap.runner.checkpoints.progress import JobProgress
from hotlap.runner.logs.step_log import StepLog
from hotlap.runner.placement import Placement
from hotlap.runner.resources import Machine, RunResources, SavedJob
from hotlap.runner.running_job import CheckoutRecord, Exports, Interrupts, RunningJob, Stage
from hotlap.runner.steps.set_up import set_up
from hotlap.sandbox.folder import JobFolder, claim_folder, claim_slot
from hotlap.sandbox.mounts import Sandbox
from hotlap.workflow.model import Step

if TYPE_CHECKING:
    from hotlap.runner.checkpoints.checkpoint import Checkpoint
    from hotlap.runner.checkpoints.resume import JobResumer


class Abandoned(Exception):
    """The job was cancelled while it waited for its slot."""


class Revival:
    def __init__(self, spec: JobSpec, run: RunResources, remains: SavedJob | None) -> None:
        self.resumption: JobResumer | None = None
        self._spec = spec
        self._run = run
        self._remains = remains
        self._sandbox: Sandbox | None = None
        self._checkouts: dict[str, CheckoutRecord] = {}
        self._progress: JobProgress | None = None
        self._to_keep: Checkpoint | None = None

    async def claim(
        self, machine: Machine, cleanup: AsyncExitStack, interrupts: Interrupts
    ) -> JobFolder:
        name = self._spec.contexts["github"]["repository"].split("/")[1]
        if self._remains:
            folder = await self._take_over(self._remains, machine, name, cleanup, interrupts)
        else:
            folder = await cleanup.enter_async_context(
                claim_folder(machine.home, name, machine.bin)
            )
        cleanup.push_async_callback(self._leave, folder)  # after its processes have ended
        return folder

    def opened(self, job: RunningJob) -> None:
        self._sandbox, self._checkouts = job.machine.sandbox, job.checkouts
        if self.resumption:
            from hotlap.runner.checkpoints.resume import restore_checkouts

            restore_checkouts(job, self.resumption.checkpoint)

    async def set_up(self, job: RunningJob, log: StepLog) -> list[Stage]:
        steps = job.spec.job.steps
        if self.resumption:
            from hotlap.runner.checkpoints.edits import bring_edits, name_own_changes

            await bring_edits(job, self.resumption.checkpoint.spec.contexts["github"]["sha"])
            await name_own_changes(job)
            steps = tuple(step for step in steps if step.id not in self.resumption.done)
        return await set_up(job, log, steps)

    def begin(self, job: RunningJob) -> JobProgress:
        if self.resumption:
            self.resumption.restore(job)
        exports = job.frame.layers[0]
        exported = self.resumption.exported if self.resumption else []
        self._progress = JobProgress(job, Exports(dict(exports.env), exports.path), exported)
        return self._progress

    async def enter(self, job: RunningJob) -> Step:
        """Gets the job ready for a shell, and gives the step whose place that takes."""
        if self.resumption is None:
            raise HotlapError(
                "the job's folder is no longer kept; repeat the job with `hotlap rerun`"
            )
        await set_up(job, job.new_log("Set up job"), ())
        self.resumption.restore(job)
        self.resumption.announce(job)
        return self.resumption.checkpoint.failed or job.spec.job.steps[-1]

    async def conclude(self, job: RunningJob, placement: Placement) -> None:
        """A resumed job that did not get as far as a step keeps its earlier checkpoint."""
        progress = self._progress
        if job.status == "success":
            self._to_keep = None
        elif self._run.keep and progress and progress.moment:
            from hotlap.runner.checkpoints.save import take_checkpoint

            has_processes = job.interrupts.killed.done() or await placement.has_processes()
            lost = self._to_keep.lost if self._to_keep else []
            passed_over = self.resumption.done if self.resumption else {}
            self._to_keep = take_checkpoint(
                progress, progress.moment, passed_over, lost, has_processes
            )
        elif self._to_keep:
            self._to_keep = structs.replace(self._to_keep, checkouts=[*job.checkouts.values()])

    async def _take_over(
        self,
        remains: SavedJob,
        machine: Machine,
        name: str,
        cleanup: AsyncExitStack,
        ends: Interrupts,
    ) -> JobFolder:
        from hotlap.runner.checkpoints.checkpoint import read_checkpoint
        from hotlap.runner.checkpoints.resume import JobResumer, take_back

        checkpoint = read_checkpoint(remains, self._run.secrets)
        key = (self._run.id, self._spec.number)
        waiting = events.JobWaiting(*key, "waiting for its earlier path, which a job or shell has")
        slot = claim_slot(
            machine.home, name, machine.bin, checkpoint.slot, lambda: self._run.emit(waiting)
        )
        claiming = asyncio.ensure_future(cleanup.enter_async_context(slot))
        either: list[asyncio.Future[Any]] = [claiming, ends.cancelled]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if claiming.cancel():
            await asyncio.wait([claiming])
            raise Abandoned
        if take_back(remains.folder, folder := claiming.result()):
            if remains.run != self._run.id:  # A shell gives it back, and others may wait for that.
                remains.checkpoint.unlink(missing_ok=True)
            self.resumption = JobResumer(checkpoint, remains.run, self._spec.job.steps)
            self._to_keep = checkpoint
        else:
            self._run.emit(events.Noted(*key, "not resumed: its folder is no longer kept"))
        return folder

    async def _leave(self, folder: JobFolder) -> None:
        if self._to_keep is None or self._run.keep is None:
            return
        from hotlap.runner.checkpoints.save import scrub, set_aside

        sandbox, checkouts = self._sandbox, self._checkouts.values()
        try:
            await asyncio.to_thread(scrub, folder, sandbox, checkouts)
            set_aside(folder, self._to_keep, self._run.keep(self._spec.number), self._run.secrets)
        except OSError as error:
            text = f"its folder could not be kept: {error.strerror}"
            self._run.emit(events.Noted(self._run.id, self._spec.number, text))
