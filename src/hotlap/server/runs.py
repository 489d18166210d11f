"""Begins, cancels and repeats the server's runs, and carries out their engines' commands."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec import structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.masking import Masker
from hotlap.engine import messages
from hotlap.planning.plan import RunPlan
from hotlap.server.scheduling.job_requests import run_secrets
from hotlap.server.settings import ServerSettings
from hotlap.server.turns import Turns
from hotlap.server.vault import Vault
from hotlap.source.github_context import run_title
from hotlap.store.database import Database
from hotlap.store.recorder import Recorder, create_run
from hotlap.store.reruns import EarlierResults, create_attempt
from hotlap.store.server.attempts import CANCEL, KILL, Attempts
from hotlap.store.server.journal import SERVER, Journal
from hotlap.store.server.queue import JobQueue

_log = logging.getLogger(__name__)
_GOING_ATTEMPT = """
    SELECT id FROM runs WHERE process IS NOT NULL AND coalesce(first_attempt, id) =
        (SELECT coalesce(first_attempt, id) FROM runs WHERE id = ?)
"""


@dataclass
class Runs:
    database: Database
    journal: Journal
    turns: Turns
    queue: JobQueue
    attempts: Attempts
    vault: Vault
    settings: ServerSettings
    # They hear of each change inside its transaction, so that what they add is never lost.
    listeners: list[Callable[[RunPlan, events.RunEvent], None]] = field(default_factory=list)

    def begin(self, plan: RunPlan) -> int:
        with self.database.transaction():
            identity, path = plan.source.identity, plan.workflow.path
            run, number = create_run(self.database, SERVER, identity, path, plan.github)
            numbers = {"run_id": str(run), "run_number": str(number)}
            self._open(run, plan, numbers, needs_approval=plan.trust == "fork")
        return run

    def rerun(self, earlier: int, by: str, *, failed: bool) -> int:
        if not self.journal.has_plan(earlier):
            raise HotlapError(f"run {earlier} was not made by the server; use `hotlap rerun`")
        if going := self.database.value(_GOING_ATTEMPT, earlier):
            raise HotlapError(f"run {going} is still going; cancel it, or wait for it")
        plan = structs.replace(self.journal.plan(earlier), keeps_from=earlier if failed else None)
        if repository := self.settings.repository_at(plan.source.identity):
            plan = structs.replace(plan, contexts=plan.contexts | {"vars": repository.vars})
        elif plan.trust != "remote":
            raise HotlapError(f"{plan.source.identity} is no longer in the server's settings")
        with self.database.transaction():
            run, numbers = create_attempt(self.database, SERVER, earlier)
            waits = self.journal.needs_approval(earlier)
            self._open(run, plan, numbers | {"triggering_actor": by}, needs_approval=waits)
        return run

    def decide(self, run: int, job: int | None, by: str, *, approved: bool) -> None:
        """On a fork's run, or on a job with a protected environment."""
        with self.database.transaction():
            if job is not None:
                self._decide_job(run, job, by, approved)
            elif self.journal.obeyed(run) is None or not self.journal.needs_approval(run):
                raise HotlapError(f"run {run} is not waiting for approval")
            elif approved:
                self.journal.approve(run)
                self._emit(events.RunWaiting(run, f"approved by {by}"))
                self.journal.tell(run, messages.Begin())
            else:
                self.conclude(run, "cancelled", f"{by} rejected it")

    def cancel(self, run: int, reason: str, *, kill: bool = False) -> None:
        with self.database.transaction():
            if self.journal.obeyed(run) is None:
                return
            if self.journal.needs_approval(run):
                self.conclude(run, "cancelled", reason)
                return
            self.journal.tell(run, messages.CancelRun(reason))
            for job in self.queue.jobs_of(run) if kill else ():
                self._stop(run, job, KILL)

    def obey(self, run: int, entry: int, commands: Sequence[messages.Command]) -> None:
        """Carries out what the engine answered to one entry of the journal, exactly once."""
        with self.database.transaction():
            obeyed = self.journal.obeyed(run)
            if obeyed is None or entry <= obeyed:
                return
            self.journal.mark_obeyed(run, entry)
            masker = self._masker(self.journal.plan(run))
            for command in commands:
                self._obey(run, command, masker)

    def abort(self, run: int, error: BaseException) -> None:
        """Ends a run that cannot be driven any further."""
        _log.error("run %d cannot go on", run, exc_info=error)
        reason = str(error) if isinstance(error, HotlapError) else "it met a bug in Hotlap"
        self.end_now(run, "failure", reason)

    def end_now(self, run: int, conclusion: events.Conclusion, reason: str) -> None:
        """Unlike a cancellation, it lets no further job start."""
        with self.database.transaction():
            if self.journal.obeyed(run) is not None:
                for job in self.queue.jobs_of(run):
                    self._stop(run, job, KILL)
                self.conclude(run, conclusion, reason)

    def conclude(self, run: int, conclusion: events.Conclusion, reason: str) -> None:
        self._emit(events.RunFinished(run, conclusion, reason))
        self.turns.release(run)
        self.journal.close(run)

    def _open(
        self, run: int, plan: RunPlan, github: dict[str, str], *, needs_approval: bool
    ) -> None:
        plan = structs.replace(plan, contexts=plan.contexts | {"github": plan.github | github})
        self.journal.open(run, plan, needs_approval=needs_approval)
        title = self._masker(plan).text(run_title(plan.workflow, plan.contexts))
        self._emit(events.RunStarted(run, plan.github["workflow"], title))
        if plan.mistakes:
            self.conclude(run, "failure", plan.mistakes)
        elif needs_approval:
            self._emit(events.RunWaiting(run, "waiting for approval, since it comes from a fork"))
        else:
            self.journal.tell(run, messages.Begin())

    def _obey(self, run: int, command: messages.Command, masker: Masker) -> None:
        match command:
            case messages.AnnounceJob(job, job_id, name, matrix, needs):
                name, matrix = masker.text(name), masker.value(matrix)
                self._emit(events.JobQueued(run, job, job_id, name, matrix, needs))
            case messages.StartJob():
                self._start(run, command)
            case messages.CancelJob(job):
                self._stop(run, job, CANCEL)
            case messages.ConcludeJob(job, conclusion, reason, outputs, tolerated):
                reason = masker.text(reason)
                self._emit(events.JobFinished(run, job, conclusion, reason, outputs, tolerated))
            case messages.RequestGroup(ticket, concurrency):
                self.turns.request(run, ticket, concurrency)
            case messages.ReleaseGroup(ticket):
                self.turns.release(run, ticket)
            case messages.ConcludeRun(conclusion, reason):
                unavailable = "SELECT name FROM jobs WHERE run = ? AND conclusion = 'unavailable'"
                name = self.database.value(unavailable, run)
                if name and conclusion in ("success", "unavailable"):
                    conclusion, reason = "failure", f"no machine could run {name}"
                self.conclude(run, conclusion, masker.text(reason))

    def _start(self, run: int, command: messages.StartJob) -> None:
        spec, earlier = command.spec, self.journal.plan(run).keeps_from
        if self.database.value("SELECT cancel_requested > 1 FROM runs WHERE id = ?", run):
            self.journal.tell(run, messages.JobEnded(spec.number, "cancelled"))
        elif earlier and (kept := EarlierResults(self.database, earlier, run).keep(spec)):
            self.journal.tell(run, kept)
        else:
            self.queue.add(run, spec)

    def _stop(self, run: int, job: int, how: int) -> None:
        if self.queue.state(run, job) == "placed":
            self.attempts.stop(run, job, how)
        else:
            self.queue.end(run, messages.JobEnded(job, "cancelled"))

    def _decide_job(self, run: int, job: int, by: str, approved: bool) -> None:
        if self.queue.state(run, job) != "approval":
            raise HotlapError(f"job {job} of run {run} is not waiting for approval")
        if approved:
            self._emit(events.Noted(run, job, f"{by} approved its environment"))
            self.queue.release(run, job)
        else:
            self.queue.end(run, messages.JobEnded(job, "failure", reason=f"{by} rejected it"))

    def _masker(self, plan: RunPlan) -> Masker:
        return Masker(run_secrets(plan, self.vault).values())

    def _emit(self, event: events.RunEvent) -> None:
        Recorder(self.database)(event)
        for listener in self.listeners:
            listener(self.journal.plan(event.run), event)
