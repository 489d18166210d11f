"""Begins, cancels and repeats the server's runs. For the database's thread."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
from msgspec import structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.formatting import duration
from hotlap.common.masking import Masker
from hotlap.engine import messages
from hotlap.engine.spec import JobSpec
from hotlap.planning.plan import RunPlan
from hotlap.server.logins import Logins
from hotlap.server.settings import ServerSettings
from hotlap.server.vault import Vault
from hotlap.store.database import Database
from hotlap.store.groups import ConcurrencyGroups
from hotlap.store.processes import SERVER
from hotlap.store.recorder import Recorder, create_planned_run
from hotlap.store.reruns import EarlierResults, create_attempt
from hotlap.store.server.activity import waiting_jobs, waiting_runs
from hotlap.store.server.attempts import KILL, Attempts
from hotlap.store.server.journal import Journal
from hotlap.store.server.queue import JobQueue

APPROVED, REJECTED = "approved its environment", "rejected it"  # after the name of who did
SENT_SECRETS = "the secrets of a working tree"


@dataclass
class Runs:
    database: Database
    journal: Journal
    groups: ConcurrencyGroups
    queue: JobQueue
    attempts: Attempts
    vault: Vault
    settings: ServerSettings
    # They hear of each change inside its transaction, so that what they add is never lost.
    listeners: list[Callable[[RunPlan, events.RunEvent], None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.logins = Logins(self.vault)

    def begin(self, plan: RunPlan) -> int:
        with self.database.transaction():
            run, numbers = create_planned_run(self.database, SERVER, plan)
            self._open(run, plan, numbers, needs_approval=plan.trust == "fork")
        return run

    def rerun(
        self,
        earlier: int,
        by: str,
        *,
        failed: bool,
        cold: bool = False,
        fixed: RunPlan | None = None,
    ) -> int:
        """`fixed` takes the place of the earlier plan."""
        if not self.journal.has_plan(earlier):
            raise HotlapError(f"run {earlier} was not made by the server; use `hotlap rerun`")
        if self.journal.plan(earlier).is_github_runner:
            raise HotlapError(f"run {earlier} was one of GitHub's runners; rerun its job on GitHub")
        if going := self.journal.unfinished_attempt(earlier):
            raise HotlapError(f"run {going} is still going; cancel it, or wait for it")
        plan = fixed or structs.replace(self.journal.plan(earlier), resumes_at=None)
        keeps_from = earlier if failed else None
        plan = structs.replace(plan, keeps_from=keeps_from, is_cold=plan.is_cold or cold)
        if repository := self.settings.repository_at(plan.source.identity):
            plan = plan.with_contexts(vars=repository.vars)
        elif plan.trust != "remote":
            raise HotlapError(f"{plan.source.identity} is no longer in the server's settings")
        with self.database.transaction():
            run, numbers = create_attempt(self.database, SERVER, earlier, plan.source.sha)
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
                self.emit(events.RunWaiting(run, f"approved by {by}"))
                self.journal.tell(run, messages.Begin())
            else:
                self.conclude(run, "cancelled", f"{by} rejected it")

    def expire_approvals(self) -> None:
        """Ends what has waited too long for one, so that old code cannot be deployed by mistake."""
        limit = self.settings.approval_timeout
        reason, before = f"nobody approved it within {duration(limit)}", time.time() - limit
        with self.database.transaction():
            for run in waiting_runs(self.database, None):
                if run.group is None and run.since < before:
                    self.conclude(run.id, "cancelled", reason)
            for job in waiting_jobs(self.database, None):
                if job.state == "approval" and job.since < before:
                    self.queue.end(job.run, messages.JobEnded(job.number, "failure", reason=reason))

    def cancel(self, run: int, reason: str, *, kill: bool = False) -> None:
        with self.database.transaction():
            if self.journal.obeyed(run) is None:
                return
            if self.journal.needs_approval(run):
                self.conclude(run, "cancelled", reason)
                return
            self.journal.tell(run, messages.CancelRun(reason))
            for job in self.queue.jobs_of(run) if kill else ():
                self.stop_job(run, job, KILL)

    def end_now(self, run: int, conclusion: events.Conclusion, reason: str) -> None:
        """Unlike a cancellation, it lets no further job start."""
        with self.database.transaction():
            if self.journal.obeyed(run) is not None:
                for job in self.queue.jobs_of(run):
                    self.stop_job(run, job, KILL)
                self.conclude(run, conclusion, reason)

    def conclude(self, run: int, conclusion: events.Conclusion, reason: str) -> None:
        self.emit(events.RunFinished(run, conclusion, reason))
        self.groups.release(run)
        self.journal.close(run)

    def stop_job(self, run: int, job: int, how: int) -> None:
        if self.queue.state(run, job) == "placed":
            self.attempts.stop(run, job, how)
        else:
            self.queue.end(run, messages.JobEnded(job, "cancelled"))

    def failure_to_resume(self, run: int, spec: JobSpec) -> tuple[int, int] | None:
        plan = self.journal.plan(run)
        if plan.resumes_at is None or not plan.keeps_from:
            return None
        return EarlierResults(self.database, plan.keeps_from, run).to_resume(spec)

    def secrets(self, plan: RunPlan) -> dict[str, str]:
        """A fork has none, and a working tree only those that came with it."""
        if plan.sealed_secrets:
            opened = self.vault.unseal(plan.sealed_secrets, SENT_SECRETS)
            return msgspec.json.decode(opened, type=dict[str, str])
        return self.vault.for_jobs(plan.source.name) if plan.gets_secrets else {}

    def masker(self, plan: RunPlan) -> Masker:
        return Masker(self.secrets(plan).values())

    def emit(self, event: events.RunEvent) -> None:
        Recorder(self.database)(event)
        for listener in self.listeners:
            listener(self.journal.plan(event.run), event)

    def _open(
        self, run: int, plan: RunPlan, github: dict[str, str], *, needs_approval: bool
    ) -> None:
        plan = plan.with_contexts(github=plan.github | github)
        self.journal.open(run, plan, needs_approval=needs_approval)
        self.emit(plan.start_event(run, self.masker(plan)))
        if plan.mistakes:
            self.conclude(run, "failure", plan.mistakes)
        elif needs_approval:
            self.emit(events.RunWaiting(run, "waiting for approval, since it comes from a fork"))
        else:
            self.journal.tell(run, messages.Begin())

    def _decide_job(self, run: int, job: int, by: str, approved: bool) -> None:
        if self.queue.state(run, job) != "approval":
            raise HotlapError(f"job {job} of run {run} is not waiting for approval")
        if approved:
            self.emit(events.Noted(run, job, f"{by} {APPROVED}"))
            self.queue.release(run, job)
        else:
            self.queue.end(run, messages.JobEnded(job, "failure", reason=f"{by} {REJECTED}"))
