"""Runs one job of a workflow from start to end: its time limits, its steps and its outputs."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.files import write_file
from hotlap.common.masking import Masker
from hotlap.engine.messages import JobEnded
from hotlap.engine.spec import JobSpec
from hotlap.runner.actions.dispatch import PreStep
from hotlap.runner.checkpoints.progress import ProgressTracker
from hotlap.runner.checkpoints.saver import JobSaver
from hotlap.runner.checkpoints.tracked_files import SHELL, TrackedFiles
from hotlap.runner.checkpoints.untracked_files import UntrackedFiles
from hotlap.runner.environment import (
    CancelledBeforeStart,
    CannotResume,
    EnvironmentRequest,
    Interrupts,
    OpenEnvironment,
)
from hotlap.runner.github_api.tokens import new_job_token
from hotlap.runner.job_set_up import set_up
from hotlap.runner.logs.job_logger import JobLogger, StepLog
from hotlap.runner.resources import RunResources, SavedJob
from hotlap.runner.step_sequence import StepSequence
from hotlap.runner.steps import contexts, lifecycle
from hotlap.runner.steps.running_job import RunningJob
from hotlap.sandbox.folder import JobFolder
from hotlap.workflow.model import Step
from hotlap.workflow.templates import render_texts

if TYPE_CHECKING:
    from hotlap.runner.checkpoints.resume import JobResumer
    from hotlap.runner.console import Console
    from hotlap.runner.warm.job import WarmJob
    from hotlap.sandbox.layers.stack import LayerStack

_MAX_OUTPUT_BYTES = 1 << 20


class JobRunner:
    def __init__(
        self,
        spec: JobSpec,
        run: RunResources,
        open_environment: OpenEnvironment,
        saved: SavedJob | None = None,
    ) -> None:
        """With `saved`, the job goes on from where it failed."""
        if run.api_storage:  # As one of the run's secrets it is masked, and given anew on resuming.
            run = structs.replace(run, secrets={**run.secrets, "GITHUB_TOKEN": new_job_token()})
        self._spec = spec
        self._run = run
        self._open_environment = open_environment
        self._saved = saved
        self._log = JobLogger(run.emit, Masker(run.secrets.values()), run.id, spec.number)
        self._interrupts = Interrupts()
        self._saver = JobSaver(run, self._log)
        self._resumer: JobResumer | None = None
        self._stack: LayerStack | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._time_limit: asyncio.TimerHandle | None = None
        self._reason = ""

    async def run(self) -> JobEnded:
        number = self._spec.number
        self._log.emit(events.JobStarted(*self._log.key))
        self._limit(self._spec.timeout_minutes)
        try:
            return await self._resume_or_start()
        except CancelledBeforeStart:
            return JobEnded(number, "cancelled", reason=self._reason)
        except (HotlapError, OSError) as error:
            return JobEnded(number, "failure", reason=self._log.masker.text(str(error)))
        finally:
            for timer in self._timers:
                timer.cancel()

    async def debug(self, script: str | None, console: "Console | None" = None) -> int:
        """In place of `run`: opens a shell in the saved job, and gives its exit status."""
        from hotlap.runner.debug_shell import open_shell

        async with self._reopen() as (job, resumer):
            await set_up(job, job.log.new_step("Set up job"), ())
            resumer.restore(job)
            return await open_shell(job, *resumer.failed_step(job), script, console)

    async def patch(self) -> bytes:
        """In place of `run`: gives what the saved job has changed in tracked files."""
        from hotlap.runner.checkpoints import edits

        async with self._reopen() as (job, _):
            await edits.adopt_clone(job, job.github)
            return await edits.as_patch(job)

    def cancel(self, reason: str = "") -> None:
        """As on GitHub: steps whose conditions still hold go on, but not for ever."""
        if not self._interrupts.cancelled.done():
            self._reason = reason
            self._interrupts.cancelled.set_result(None)
            self._after(self._spec.cancel_timeout_minutes, self.kill, reason)

    def kill(self, reason: str = "") -> None:
        self.cancel(reason)
        self._interrupts.kill()

    async def _resume_or_start(self) -> JobEnded:
        try:
            async with self._open(is_recorded=not self._run.breakpoint) as job:
                return await self._run_steps(job)
        except CannotResume as why:
            self._log.note(f"not resumed: {why}")
            self._saved = self._resumer = self._stack = None
            return await self._resume_or_start()

    def _limit(self, minutes: float) -> None:
        reason = f"it ran past its limit of {self._spec.timeout_minutes:g} minutes"
        self._after(minutes, self.cancel, reason)
        self._time_limit = self._timers[-1]

    def _count_time(self, seconds: float) -> None:
        """That of steps which a fresh job would run. A wait that it would not have is negative."""
        if seconds:
            self._limit(self._lift_limit() - seconds / 60)

    def _lift_limit(self) -> float:
        """Gives the minutes that were left."""
        assert self._time_limit
        self._time_limit.cancel()
        return (self._time_limit.when() - asyncio.get_running_loop().time()) / 60

    def _after(self, minutes: float, action: Callable[[str], None], reason: str) -> None:
        self._timers.append(asyncio.get_running_loop().call_later(minutes * 60, action, reason))

    @asynccontextmanager
    async def _reopen(self) -> AsyncIterator[tuple[RunningJob, "JobResumer"]]:
        async with self._open(is_recorded=False) as job:
            if self._resumer is None:
                fix = "repeat the job with `hotlap rerun`"
                raise HotlapError(f"the job cannot be entered, as {self._why_gone}; {fix}")
            yield job, self._resumer

    @asynccontextmanager
    async def _open(self, *, is_recorded: bool) -> AsyncIterator[RunningJob]:
        spec, run, github = self._spec, self._run, self._spec.contexts["github"]
        secrets = contexts.granted_secrets(spec, run.secrets)
        for secret in secrets.values():
            self._log.masker.add(secret)
        if self._saved:
            from hotlap.runner.checkpoints.resume import JobResumer

            self._resumer = JobResumer(self._saved, run.secrets, spec.job.steps)
        request = EnvironmentRequest(
            log=self._log,
            interrupts=self._interrupts,
            storage=run.storage,
            repository_name=github["repository"].split("/")[1],
            labels=spec.runs_on.labels,
            group=spec.runs_on.group,
            env={
                "GIT_CONFIG_COUNT": "1",
                "GIT_CONFIG_KEY_0": "include.path",
                "GIT_CONFIG_VALUE_0": str(run.git_config),
            },
            earlier=self._resumer.place if self._resumer else None,
            around_processes=self._restore_and_save,
            is_recorded=is_recorded,
        )
        async with self._open_environment(request) as environment:
            job = self._saver.job = RunningJob(spec, run, secrets, environment)
            write_file(environment.folder.event_file, json.dumps(job.github["event"]).encode())
            if self._resumer and self._stack:
                await self._stack.restack(
                    environment.host, "stacked", keeps_writes=False, shares=[]
                )
            if self._resumer:
                self._resumer.restore_checkouts(job)
                job.caches.is_resumed = True
            yield job

    @asynccontextmanager
    async def _restore_and_save(self, folder: JobFolder) -> AsyncIterator[None]:
        if (
            self._resumer
            and self._resumer.restore_folder(folder, self._run.id)
            and self._load_layers(folder)
        ):
            self._saver.checkpoint = self._resumer.checkpoint
        elif self._resumer:
            self._resumer = None
            if self._saved and self._saved.run != self._run.id:  # A shell gives an error.
                self._log.note(f"not resumed: {self._why_gone}")
        try:
            yield
        except CannotResume:
            self._saver.checkpoint = None
            raise
        finally:
            await self._saver.save(folder, self._stack)
            if self._stack:
                self._stack.close()

    @property
    def _why_gone(self) -> str:
        expired = "one of its layers has expired or was dropped"
        return expired if self._stack else "its folder is no longer kept"

    def _load_layers(self, folder: JobFolder) -> bool:
        """False if it was a warm job, and one of its layers is gone."""
        if not folder.stack_file.exists():
            return True
        from hotlap.sandbox.layers.stack import LayerStack

        self._stack = LayerStack(folder)
        return self._stack.load()

    def _warm_job(
        self, files: TrackedFiles, job: RunningJob, pres: Sequence[PreStep]
    ) -> "WarmJob | None":
        if self._run.warm is None or self._resumer:
            return None
        from hotlap.runner.warm.job import open_warm_job
        from hotlap.sandbox.layers.stack import LayerStack

        self._stack = self._stack or LayerStack(job.folder)
        parts = (self._stack, files, self._count_time)
        return open_warm_job(job, self._run.warm, *parts, has_pre_steps=bool(pres))

    async def _run_steps(self, job: RunningJob) -> JobEnded:
        outputs: dict[str, str] = {}
        resumer, pres, progress = self._resumer, None, None
        with _own_step(job, "Set up job") as log:
            work = resumer.set_up(job, log) if resumer else set_up(job, log, job.spec.job.steps)
            pres = await self._interrupts.unless_cancelled(work)
        if pres is not None:
            if resumer:
                resumer.restore(job)
                self._count_time(sum(done.seconds for done in resumer.done.values()))
            files = TrackedFiles(job, resumer.files if resumer else None)
            untracked = UntrackedFiles(job, resumer.untracked if resumer else None)
            progress = ProgressTracker(job, resumer.exported if resumer else [], files, untracked)
            hooks = (partial(self._break, job), partial(self._pause, progress))
            warm = self._warm_job(files, job, pres)
            await StepSequence(progress, *hooks).run(pres, resumer, warm)
            if self._stack:
                self._stack.refuse_docker()
            with _own_step(job, "Complete job") as log:
                outputs = _outputs(job, log)
        ended = JobEnded(job.spec.number, job.status, outputs, self._reason)
        self._saver.checkpoint = resumer.checkpoint if resumer else None
        await self._saver.update(job, progress, resumer.done if resumer else {})
        return ended

    async def _break(self, job: RunningJob, step: Step) -> None:
        stop = self._run.breakpoint
        if stop and stop.step == step.id and job.status == "success":
            from hotlap.runner.debug_shell import open_shell

            self._lift_limit()
            name = lifecycle.name_in_job(job, step)
            with stop.terminal(job.log.masker.text(name)):
                stop.ended(await open_shell(job, step, job.frame, stop.script))
            self._saver.is_wanted = False

    async def _pause(self, progress: ProgressTracker, step: Step) -> None:
        """The job's time limit stands still meanwhile."""
        if self._run.pause is None:
            return
        from hotlap.runner.debug_shell import open_shell

        job, files, minutes_left = progress.job, progress.files, self._lift_limit()
        async with self._run.pause(self._spec.number):
            if not self._interrupts.cancelled.done():
                await files.hand_to(SHELL)
                async with progress.untracked.paused():
                    await open_shell(job, *job.innermost_failure(step), None)
                await files.hand_to(step.id)
        self._limit(minutes_left)


@contextmanager
def _own_step(job: RunningJob, name: str) -> Iterator[StepLog]:
    """Work of the runner's own. It shows as a step only if it has something to say."""
    log = job.log.new_step(name)
    conclusion: events.Conclusion = "success"
    try:
        yield log
    except (HotlapError, OSError) as error:
        log.error(str(error))
        lifecycle.merge_status(job.frame, conclusion := "failure")
    if log.started:
        log.finish(conclusion, conclusion)


def _outputs(job: RunningJob, log: StepLog) -> dict[str, str]:
    if job.spec.job.outputs is None:
        return {}
    outputs = render_texts(job.spec.job.outputs, contexts.scope_of(job, job.frame))
    for name in [name for name, value in outputs.items() if job.log.masker.finds(value)]:
        log.line(f"##[warning]Skip output '{name}' since it may contain secret.")
        job.log.note(f'dropped the output "{name}", which holds a secret')
        del outputs[name]
    if sum(2 * len(value) for value in outputs.values()) > _MAX_OUTPUT_BYTES:
        raise HotlapError("the job's outputs are larger than 1 MB; pass them as an artifact")
    return outputs
