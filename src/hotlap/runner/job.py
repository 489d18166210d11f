"""Runs one job from start to end, and leaves nothing of it running."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from typing import Any

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.files import write_file
from hotlap.common.job_dir import INPUTS
from hotlap.common.masking import Masker
from hotlap.devices.leases.pool import Lease
from hotlap.devices.usage import measured
from hotlap.engine.messages import JobEnded
from hotlap.engine.spec import JobSpec
from hotlap.runner.checkpoints.revival import Abandoned, Revival
from hotlap.runner.command_runner import CommandRunner
from hotlap.runner.logs.step_log import StepLog
from hotlap.runner.placement import Placement
from hotlap.runner.resources import Machine, RunResources, SavedJob
from hotlap.runner.running_job import Exports, Frame, Interrupts, RunningJob, Stage
from hotlap.runner.steps import contexts, lifecycle
from hotlap.runner.steps.sequence import StepSequence
from hotlap.sandbox.host_environment import passwords_in
from hotlap.workflow.model import Step
from hotlap.workflow.templates import render_texts

_MAX_OUTPUT_BYTES = 1 << 20


class JobRunner:
    def __init__(
        self,
        spec: JobSpec,
        run: RunResources,
        machine: Machine,
        lease: Lease,
        remains: SavedJob | None = None,
    ) -> None:
        """With `remains`, the job goes on from where it failed."""
        self._spec = spec
        self._run = run
        self._machine = machine
        self._lease = lease
        self._masker = Masker([*run.secrets.values(), *passwords_in(machine.env)])
        self._interrupts = Interrupts()
        self._revival = Revival(spec, run, remains)
        self._timers: list[asyncio.TimerHandle] = []
        self._reason = ""
        self._fault: Exception | None = None

    async def run(self) -> JobEnded:
        self._run.emit(events.JobStarted(self._run.id, self._spec.number))
        self._limit(self._spec.timeout_minutes)
        try:
            async with AsyncExitStack() as cleanup:
                job, placement = await self._open(cleanup)
                async with measured(self._machine.hardware, self._lease.devices, self._report_use):
                    ended = await self._run_in(job)
                await self._run.storage.collect_reports(
                    self._spec.number, job.folder.job_dir, self._masker.text, job.note
                )
                await self._revival.conclude(job, placement)
                for note in await placement.notes():
                    job.note(note)
            if self._fault:
                raise self._fault
        except Abandoned:
            return JobEnded(self._spec.number, "cancelled", reason=self._reason)
        except (HotlapError, OSError) as error:
            return JobEnded(self._spec.number, "failure", reason=self._masker.text(str(error)))
        finally:
            for timer in self._timers:
                timer.cancel()
        return ended

    async def visit(self, script: str | None) -> int:
        """In place of `run`: opens a shell in the job's remains, and gives its exit status."""
        from hotlap.runner.debug_shell import open_shell

        async with AsyncExitStack() as cleanup:
            job, _ = await self._open(cleanup)
            return await open_shell(job, await self._revival.enter(job), script)

    def cancel(self, reason: str = "") -> None:
        """As on GitHub: steps whose conditions still hold go on, but not for ever."""
        if not self._interrupts.cancelled.done():
            self._reason = reason
            self._interrupts.cancelled.set_result(None)
            self._after(self._spec.cancel_timeout_minutes, self.kill, reason)

    def kill(self, reason: str = "") -> None:
        self.cancel(reason)
        if not self._interrupts.killed.done():
            self._interrupts.killed.set_result(None)

    def _limit(self, minutes: float) -> None:
        reason = f"it ran past its limit of {self._spec.timeout_minutes:g} minutes"
        self._after(minutes, self.cancel, reason)

    def _after(self, minutes: float, action: Callable[[str], None], reason: str) -> None:
        self._timers.append(asyncio.get_running_loop().call_later(minutes * 60, action, reason))

    def _report_use(self, devices: list[events.DeviceUse]) -> None:
        self._run.emit(events.DevicesUsed(self._run.id, self._spec.number, devices))

    def _abort(self, fault: Exception) -> None:
        self._fault = self._fault or fault
        self.kill()

    async def _open(self, cleanup: AsyncExitStack) -> tuple[RunningJob, Placement]:
        spec, run, machine = self._spec, self._run, self._machine
        secrets = contexts.granted_secrets(spec, run.secrets)
        for secret in secrets.values():
            self._masker.add(secret)
        folder = await self._revival.claim(machine, cleanup, self._interrupts)
        write_file(folder.event_file, json.dumps(spec.contexts["github"]["event"]).encode())
        await run.storage.fetch_inputs(folder.job_dir / INPUTS)
        executor = CommandRunner(self._abort)
        cleanup.callback(executor.close)
        placement = Placement(
            spec, run, machine, folder, self._lease, cleanup, self._interrupts.killed
        )
        job = RunningJob(
            spec=spec,
            run=run,
            machine=machine,
            folder=folder,
            place=await placement.open(),
            outside=placement.outside,
            placement_env=placement.env,
            view=placement.view,
            cleanup=cleanup,
            executor=executor,
            interrupts=self._interrupts,
            masker=self._masker,
            secrets=secrets,
            frame=Frame((Exports(),), spec.workflow_origin),
        )
        self._revival.opened(job)
        return job, placement

    async def _run_in(self, job: RunningJob) -> JobEnded:
        outputs: dict[str, str] = {}
        pres = None
        with _own_step(job, "Set up job") as log:
            pres = await _unless_cancelled(job, self._revival.set_up(job, log))
        if pres is not None:
            progress, resumption = self._revival.begin(job), self._revival.resumption
            if resumption:
                resumption.announce(job)
            await StepSequence(progress, partial(self._pause, job)).run(pres, resumption)
            with _own_step(job, "Complete job") as log:
                outputs = _outputs(job, log)
        return JobEnded(job.spec.number, job.status, outputs, self._reason)

    async def _pause(self, job: RunningJob, step: Step) -> None:
        """The job's time limit stands still meanwhile."""
        if self._run.pause is None:
            return
        from hotlap.runner.debug_shell import open_shell

        limit = self._timers[0]
        limit.cancel()
        seconds_left = limit.when() - asyncio.get_running_loop().time()
        async with self._run.pause(self._spec.number):
            if not self._interrupts.cancelled.done():
                await open_shell(job, step, None)
        self._limit(seconds_left / 60)


@contextmanager
def _own_step(job: RunningJob, name: str) -> Iterator[StepLog]:
    """Work of the runner's own. It shows as a step only if it has something to say."""
    log = job.new_log(name)
    conclusion: events.Conclusion = "success"
    try:
        yield log
    except (HotlapError, OSError) as error:
        log.error(str(error))
        lifecycle.merge_status(job.frame, conclusion := "failure")
    if log.started:
        log.finish(conclusion, conclusion)


async def _unless_cancelled(job: RunningJob, work: Awaitable[list[Stage]]) -> list[Stage] | None:
    task = asyncio.ensure_future(work)
    ends: list[asyncio.Future[Any]] = [task, job.interrupts.cancelled]
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    if task.cancel():
        await asyncio.wait([task])
    return None if task.cancelled() else task.result()


def _outputs(job: RunningJob, log: StepLog) -> dict[str, str]:
    if job.spec.job.outputs is None:
        return {}
    outputs = render_texts(job.spec.job.outputs, contexts.scope_of(job, job.frame))
    for name in [name for name, value in outputs.items() if job.masker.finds(value)]:
        log.line(f"##[warning]Skip output '{name}' since it may contain secret.")
        job.note(f'dropped the output "{name}", which holds a secret')
        del outputs[name]
    if sum(2 * len(value) for value in outputs.values()) > _MAX_OUTPUT_BYTES:
        raise HotlapError("the job's outputs are larger than 1 MB; pass them as an artifact")
    return outputs
