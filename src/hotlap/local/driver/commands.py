"""Drives one run: feeds the engine its events, and carries out its commands."""

import asyncio
from functools import partial

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.masking import Masker
from hotlap.devices.matching import Match
from hotlap.engine import messages
from hotlap.engine.machine import Engine
from hotlap.engine.spec import JobSpec
from hotlap.local.admission import Admission
from hotlap.local.driver.earlier_run import EarlierRun
from hotlap.local.driver.group_watcher import GroupWatcher, State
from hotlap.runner.job import JobRunner
from hotlap.runner.resources import Machine, RunResources


class LocalDriver:
    def __init__(
        self,
        engine: Engine,
        run: RunResources,
        machine: Machine,
        admission: Admission,
        groups: GroupWatcher,
        earlier: EarlierRun | None = None,
        *,
        require_all: bool,
    ) -> None:
        self._engine = engine
        self._run = run
        self._machine = machine
        self._admission = admission
        self._groups = groups
        self._earlier = earlier
        self._require_all = require_all
        self._masker = Masker(run.secrets.values())
        self._inbox: asyncio.Queue[messages.Event] = asyncio.Queue()
        self._tickets: dict[int, int] = {}  # the store's, by the engine's
        self._waiting: dict[int, asyncio.Task[None]] = {}  # to be admitted
        self._running: dict[int, JobRunner] = {}
        self._is_partial = self._is_cancelled = self._is_killed = self._is_over = False

    async def drive(self) -> None:
        self._inbox.put_nowait(messages.Begin())
        async with asyncio.TaskGroup() as jobs:
            while not self._is_over:
                for command in self._engine.handle(await self._inbox.get()):
                    self._obey(command, jobs)

    def cancel(self, reason: str) -> None:
        if not self._is_cancelled and not self._is_over:
            self._is_cancelled = True
            text = f"cancelling, as {reason}; a second request kills it"
            self._run.emit(events.RunWaiting(self._run.id, text))
        self._inbox.put_nowait(messages.CancelRun(reason))

    def kill(self, reason: str) -> None:
        self._is_killed = True
        self.cancel(reason)
        for job in list(self._waiting):
            self._cancel_job(job)
        for runner in self._running.values():
            runner.kill(reason)

    def _obey(self, command: messages.Command, jobs: asyncio.TaskGroup) -> None:
        emit, run, mask = self._run.emit, self._run.id, self._masker.text
        match command:
            case messages.AnnounceJob(job, job_id, name, matrix, needs):
                matrix = self._masker.value(matrix)
                emit(events.JobQueued(run, job, job_id, mask(name), matrix, needs))
            case messages.StartJob(spec):
                self._start_job(spec, jobs)
            case messages.CancelJob(job):
                self._cancel_job(job)
            case messages.ConcludeJob(job, conclusion, reason, outputs, tolerated):
                self._is_partial |= conclusion == "unavailable"
                emit(events.JobFinished(run, job, conclusion, mask(reason), outputs, tolerated))
            case messages.RequestGroup(ticket, concurrency):
                listener = partial(self._group_changed, ticket, concurrency.group)
                self._tickets[ticket] = self._groups.request(concurrency, listener)
            case messages.ReleaseGroup(ticket):
                self._groups.release(self._tickets.pop(ticket))
            case messages.ConcludeRun(conclusion, reason):
                if self._require_all and self._is_partial and conclusion == "success":
                    conclusion, reason = (
                        "failure",
                        "--require-all is set, and a job was unavailable",
                    )
                emit(events.RunFinished(run, conclusion, mask(reason)))
                self._is_over = True

    def _group_changed(self, ticket: int, group: str, state: State) -> None:
        if state == "waiting":
            reason = f'waiting for the concurrency group "{self._masker.text(group)}"'
            self._run.emit(events.RunWaiting(self._run.id, reason))
        else:
            event = messages.GroupGranted if state == "granted" else messages.GroupRevoked
            self._inbox.put_nowait(event(ticket))

    def _start_job(self, spec: JobSpec, jobs: asyncio.TaskGroup) -> None:
        match = self._admission.fit(spec.runs_on)
        if kept := self._earlier and self._earlier.result(spec):
            self._inbox.put_nowait(kept)
        elif reason := match.unavailable:
            self._inbox.put_nowait(messages.JobEnded(spec.number, "unavailable", reason=reason))
        elif self._is_killed:
            self._inbox.put_nowait(messages.JobEnded(spec.number, "cancelled"))
        else:
            self._waiting[spec.number] = jobs.create_task(self._job(spec, match))

    def _cancel_job(self, job: int) -> None:
        if waiting := self._waiting.pop(job, None):
            waiting.cancel()
            self._inbox.put_nowait(messages.JobEnded(job, "cancelled"))
        elif job in self._running:
            self._running[job].cancel()

    async def _job(self, spec: JobSpec, match: Match) -> None:
        emit, key = self._run.emit, (self._run.id, spec.number)
        name = self._masker.text(f"{spec.contexts['github']['repository']}: {spec.name}")
        admitted = self._admission.admit(
            match.need, name, lambda reason: emit(events.JobWaiting(*key, reason))
        )
        try:
            async with admitted as lease:
                del self._waiting[spec.number]
                if match.note:
                    emit(events.Noted(*key, match.note))
                remains = self._earlier.remains(spec) if self._earlier else None
                runner = JobRunner(spec, self._run, self._machine, lease, remains)
                self._running[spec.number] = runner
                # Before the next job is admitted, since fail-fast may cancel that one.
                self._inbox.put_nowait(await runner.run())
        except HotlapError as error:
            self._inbox.put_nowait(messages.JobEnded(spec.number, "failure", reason=str(error)))
        finally:
            self._waiting.pop(spec.number, None)
            self._running.pop(spec.number, None)
