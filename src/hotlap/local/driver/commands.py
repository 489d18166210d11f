"""Drives one local run: feeds the engine its events, and carries out its commands."""

import asyncio
import contextlib
from functools import partial
from pathlib import Path

from msgspec import structs

from hotlap import events
from hotlap.common.masking import Masker
from hotlap.engine import messages
from hotlap.engine.driver import RunDriver
from hotlap.engine.spec import JobSpec
from hotlap.engine.state_machine import Engine
from hotlap.local.driver.group_watcher import GroupWatcher, TicketState
from hotlap.runner.resources import RunResources, SavedJob
from hotlap.store.database import Database
from hotlap.store.files.saved_jobs import saved_job_paths
from hotlap.store.reruns import EarlierResults
from hotlap.worker.executor import JobControl, JobExecutor, JobInputs, ReadyJob
from hotlap.workflow.concurrency import Concurrency


class EarlierRun:
    """What each job of a rerun takes from the run that it repeats."""

    def __init__(
        self, database: Database, earlier: int, run: RunResources, *, resumes: bool, from_step: str
    ) -> None:
        self._home = database.home
        self.results = EarlierResults(database, earlier, run.id)
        self._run = run
        self._resumes = resumes
        self._from_step = from_step

    def saved_job(self, spec: JobSpec) -> SavedJob | None:
        """Says why, if a job that failed has to start from its first step."""
        if not self._resumes:
            return None
        if spec.follows_new_work:
            why = "a job before it ran again"
        elif found := self.results.saved_job(spec.number):
            return structs.replace(saved_job_of(self._home, *found), from_step=self._from_step)
        elif self.results.knows(spec.number):
            why = why_not_saved(self.results.earlier)
        else:
            self._note(spec, f"run {self.results.earlier} has no job with its id and matrix")
            return None
        if self.results.was_unfinished(spec.number):
            self._note(spec, why)
        return None

    def _note(self, spec: JobSpec, why: str) -> None:
        self._run.emit(events.Noted(self._run.id, spec.number, f"not resumed: {why}"))


def saved_job_of(home: Path, run: int, job: int) -> SavedJob:
    return SavedJob(run, *saved_job_paths(home, run, job))


def why_not_saved(run: int) -> str:
    return (
        f"run {run} has no folder of it, as it stopped before its first step or with Hotlap, "
        "has been resumed since, or went in a clean-up or for the size cap"
    )


class LocalDriver(RunDriver):
    def __init__(
        self,
        engine: Engine,
        inputs: JobInputs,
        executor: JobExecutor,
        groups: GroupWatcher,
        earlier: EarlierRun | None = None,
        *,
        require_all: bool,
    ) -> None:
        super().__init__(inputs.run.id, Masker(inputs.run.secrets.values()))
        self._engine = engine
        self._inputs = inputs
        self._executor = executor
        self._groups = groups
        self._earlier = earlier
        self._require_all = require_all
        self._inbox: asyncio.Queue[messages.Event] = asyncio.Queue()
        self._tasks = asyncio.TaskGroup()
        self._jobs: dict[int, JobControl] = {}
        self._is_partial = self._is_cancelled = self._is_killed = self._is_over = False

    async def drive(self) -> None:
        self.tell(messages.Begin())
        async with self._tasks:
            while not self._is_over:
                for command in self._engine.handle(await self._inbox.get()):
                    self.obey(command)

    def cancel(self, reason: str) -> None:
        if not self._is_cancelled and not self._is_over:
            self._is_cancelled = True
            text = f"cancelling, as {reason}; a second request kills it"
            self.emit(events.RunWaiting(self.run, text))
        self.tell(messages.CancelRun(reason))

    def kill(self, reason: str) -> None:
        self._is_killed = True
        self.cancel(reason)
        for control in self._jobs.values():
            control.stop(kill=True, reason=reason)

    def emit(self, event: events.RunEvent) -> None:
        if isinstance(event, events.JobFinished):
            self._is_partial |= event.conclusion == "unavailable"
        self._inputs.run.emit(event)

    def tell(self, event: messages.Event) -> None:
        self._inbox.put_nowait(event)

    def earlier_result(self, spec: JobSpec) -> messages.JobEnded | None:
        return self._earlier.results.keep(spec) if self._earlier else None

    def is_killed(self) -> bool:
        return self._is_killed

    def start_job(self, spec: JobSpec) -> None:
        match = self._executor.capacity.fit(spec.runs_on)
        if match.unavailable:
            self.tell(messages.JobEnded(spec.number, "unavailable", reason=match.unavailable))
            return
        holder = self.masker.text(f"{spec.contexts['github']['repository']}: {spec.name}")
        job = ReadyJob(self.run, spec, match, holder, self.emit, partial(self._prepare, spec))
        self._jobs[spec.number] = JobControl()
        self._tasks.create_task(self._run_job(job))

    def cancel_job(self, job: int) -> None:
        if control := self._jobs.get(job):
            control.stop()

    def request_group(self, ticket: int, concurrency: Concurrency) -> None:
        listener = partial(self._group_changed, ticket, concurrency.group)
        self._groups.request(self.run, ticket, concurrency, listener)

    def release_group(self, ticket: int) -> None:
        self._groups.release(self.run, ticket)

    def conclude(self, conclusion: events.Conclusion, reason: str) -> None:
        if self._require_all and self._is_partial and conclusion == "success":
            conclusion, reason = "failure", "--require-all is set, and a job was unavailable"
        self.emit(events.RunFinished(self.run, conclusion, reason))
        self._is_over = True

    async def _run_job(self, job: ReadyJob) -> None:
        self.tell(await self._executor.run(job, self._jobs[job.spec.number]))
        del self._jobs[job.spec.number]

    def _prepare(self, spec: JobSpec) -> contextlib.nullcontext[JobInputs]:
        return contextlib.nullcontext(self._inputs_of(spec))

    def _inputs_of(self, spec: JobSpec) -> JobInputs:
        return self._inputs._replace(saved=self._earlier.saved_job(spec) if self._earlier else None)

    def _group_changed(self, ticket: int, group: str, state: TicketState) -> None:
        if state == "waiting":
            reason = f'waiting for the concurrency group "{self.masker.text(group)}"'
            self.emit(events.RunWaiting(self.run, reason))
        else:
            event = messages.GroupGranted if state == "granted" else messages.GroupRevoked
            self.tell(event(ticket))
