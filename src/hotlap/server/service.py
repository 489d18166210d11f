"""The server without its web layer.

Its coroutines run on one event loop, and pass whatever uses the database to `call`.
"""

import asyncio
from collections.abc import Mapping
from typing import Protocol

from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Wakeup, on_this_loop
from hotlap.planning.plan import RunPlan, RunSource
from hotlap.server.bucket_mover import BucketMover
from hotlap.server.disk_watcher import DiskWatcher
from hotlap.server.driver import Engines
from hotlap.server.forges.job_tokens import JobTokens
from hotlap.server.forges.statuses import StatusReporter
from hotlap.server.runs import Runs
from hotlap.server.scheduling.job_requests import job_request
from hotlap.server.scheduling.scheduler import Scheduler
from hotlap.server.settings import ServerSettings
from hotlap.server.shells import ShellSessions
from hotlap.server.triggers.planner import Planner
from hotlap.server.triggers.repository_watcher import RepositoryWatcher
from hotlap.server.triggers.workflow_run import WorkflowRunEvents
from hotlap.server.vault import WEBHOOK_SECRET, Vault
from hotlap.server.viewers import Viewers
from hotlap.store.connections import ServerDatabase
from hotlap.store.files.layout import mirror_folder
from hotlap.store.groups import ConcurrencyGroups
from hotlap.store.history import cancellation_of, identity_of
from hotlap.store.processes import SERVER, cancellation_requests, request_cancellation
from hotlap.store.server.attempts import Attempt, Attempts
from hotlap.store.server.deliveries import Delivery, Inbox
from hotlap.store.server.journal import Journal
from hotlap.store.server.queue import JobQueue
from hotlap.worker.job_request import JobRequest
from hotlap.worker.storage import LocalStorage
from hotlap.worker.upkeep import keep_tidy

_EXPIRY_SECONDS = 600


class Backend(Protocol):
    """Drives engines and runs attempts. Its methods are called on the event loop."""

    def wake(self, run: int) -> None:
        """The run's journal has new entries. It must lead to `Engines.advance`."""

    def start(self, attempt: Attempt) -> None:
        """It must end in `Attempts.finish`, `lose` or `hand_back`."""

    def stop(self, attempt: Attempt) -> None: ...

    async def drain(self) -> None:
        """Returns once the server can stop without losing a job."""

    async def serve(self) -> None:
        """Also picks up the attempts that were live when the server last stopped."""


class Service:
    def __init__(self, settings: ServerSettings, database: ServerDatabase) -> None:
        self.settings = settings
        self.database = database
        self.call = database.call
        self.cancel_requested = Wakeup()
        self.vault = Vault(database, settings.key_path)
        self.vault.check(one.name for one in settings.repositories)
        self.inbox = Inbox(database)
        self.journal = Journal(database)
        self.groups = ConcurrencyGroups(database, None, self.journal.tell)
        self.queue = JobQueue(database, self.journal)
        self.attempts = Attempts(database, self.queue, settings.attempts)
        self.scheduler = Scheduler(database, self.queue, self.attempts, settings.unmatched_timeout)
        self.waiting = self.scheduler.waiting
        self.shells = ShellSessions()
        self.viewers = Viewers()
        self._mover = BucketMover(database, settings.storage)
        self.disk = DiskWatcher(database, settings.machine, self.scheduler)
        self.runs = Runs(
            database, self.journal, self.groups, self.queue, self.attempts, self.vault, settings
        )
        self.engines = Engines(self.runs)
        self.watchers = {
            one.name: RepositoryWatcher(
                Planner(one, settings.home), self.inbox, self.runs, self.disk
            )
            for one in settings.repositories
        }
        self._statuses = StatusReporter(database, settings, self.runs.logins)
        self._job_tokens = JobTokens(self.runs)
        workflow_runs = WorkflowRunEvents(self.inbox, self.journal, settings.url)
        self.runs.listeners += [self._statuses, self._job_tokens, workflow_runs]
        self._drop_removed_repositories()

    def troubles(self) -> dict[str, str]:
        """By repository: what keeps its events from coming in, or its results from going out."""
        found = {
            name: watcher.trouble
            or self._why_no_pushes(watcher)
            or self._statuses.troubles.get(name, "")
            or watcher.missed.trouble
            for name, watcher in self.watchers.items()
        }
        found["[storage]"] = self._mover.trouble
        return {name: trouble for name, trouble in found.items() if trouble}

    async def serve(self, backend: Backend) -> None:
        self.journal.on_entry = on_this_loop(backend.wake)
        self.scheduler.on_start = on_this_loop(backend.start)
        self.attempts.on_stop = on_this_loop(backend.stop)
        await self.disk.look()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.disk.serve())
            tasks.create_task(self._mover.serve())
            tasks.create_task(self._keep_obeying_cancellations())
            for serve in (backend.serve, self.scheduler.serve, self._statuses.serve):
                tasks.create_task(serve())
            tasks.create_task(self._job_tokens.serve())
            for watcher in self.watchers.values():
                tasks.create_task(watcher.serve())
            mirrors = [watcher.planner.mirror.folder for watcher in self.watchers.values()]
            tasks.create_task(keep_tidy(self.settings.machine, mirrors))
            tasks.create_task(self._keep_expiring())
            for run in await self.call(self.journal.begun_runs):
                backend.wake(run)

    def cancel(self, run: int, by: str, kill: bool | None = None) -> None:
        """Unless `kill` says whether to, the second request kills the run."""
        with self.database.transaction():
            if kill is False and cancellation_of(self.database, run)[0]:
                return
            if count := self.journal.count_cancellation(run, times := 2 if kill else 1, by):
                self.runs.cancel(run, f"{by} cancelled it", kill=count > 1)
                return
        if not request_cancellation(self.database, run, times, by):
            raise HotlapError(f"run {run} is not going")

    async def dispatch(
        self, repository: str, workflow: str, ref: str, inputs: Mapping[str, object], by: str
    ) -> int:
        """`workflow` is a file's name or path. Without a ref, it runs on the default branch."""
        if not workflow:
            raise HotlapError("name the workflow's file")
        payload = {
            "ref": ref,
            "inputs": dict(inputs),
            "workflow": workflow,
            "sender": {"login": by},
        }
        delivery = Delivery("workflow_dispatch", payload, workflow)
        planned = await self.watcher(repository).plan(delivery)
        if problems := planned.objections or [p.mistakes for p in planned.plans if p.mistakes]:
            raise HotlapError(problems[0])
        return (await self.call(self.begin_durably, planned.plans[:1]))[0]

    def begin_durably(self, plans: list[RunPlan]) -> list[int]:
        with self.database.durably():
            return [self.runs.begin(plan) for plan in plans]

    def watcher(self, repository: str) -> RepositoryWatcher:
        return self.watchers[self.settings.repository(repository).name]

    async def restore_mirror(self, source: RunSource) -> None:
        """Fetches the repository again, if its mirror was found damaged and removed."""
        if repository := self.settings.repository_at(source.identity):
            await self.watchers[repository.name].restore_mirror()

    async def request(self, attempt: Attempt) -> JobRequest:
        plan = await self.call(self.journal.plan, attempt.run)
        request = await self.call(job_request, self.runs, attempt)
        if not (repository := self.settings.repository_at(plan.source.identity)):
            return request
        request = await self._job_tokens.add_to(request, plan, repository)
        # An earlier job may have pushed, or have had GitHub make a new merge commit.
        afresh = bool(request.spec.job.needs and request.secrets["GITHUB_TOKEN"])
        refs = await self.watchers[repository.name].refs_for(plan, afresh=afresh)
        return structs.replace(request, refs=refs | request.refs)

    def storage(self, attempt: Attempt) -> LocalStorage:
        plan = self.journal.plan(attempt.run)
        if plan.is_github_runner:  # Its reports are of the repository whose job it was given.
            identity = str(identity_of(self.database, attempt.run))
            plan = structs.replace(plan, source=structs.replace(plan.source, identity=identity))
        mirror = mirror_folder(self.database.home, plan.source.identity)
        return LocalStorage(self.database, attempt.run, plan, mirror)

    def _why_no_pushes(self, watcher: RepositoryWatcher) -> str:
        repository = watcher.planner.repository
        names = {one.name for one in self.vault.names(repository.name) if not one.environment}
        if repository.poll or WEBHOOK_SECRET in names:
            return ""
        fix = f"set the secret {WEBHOOK_SECRET}, or `poll` in the settings"
        return f"no push can start a run; {fix}"

    def _drop_removed_repositories(self) -> None:
        """Nothing would guard the environments of a repository that has left the settings."""
        reason = "its repository is no longer in the server's settings"
        with self.database.transaction():
            for run, identity in self.journal.unfinished_runs():
                is_known = self.settings.repository_at(identity)
                if not is_known and self.journal.plan(run).trust != "remote":
                    self.runs.end_now(run, "cancelled", reason)
            self.inbox.settle_all_but(self.watchers, reason)
            self._statuses.drop_unwanted()

    async def _keep_obeying_cancellations(self) -> None:
        """Those that `hotlap cancel` writes in the state folder."""
        reason = "`hotlap cancel` asked for it"
        while True:
            requests = await self.call(cancellation_requests, self.database, SERVER)
            for run, count in requests.items():
                await self.call(self.runs.cancel, run, reason, kill=count > 1)
            await self.cancel_requested.wait()

    async def _keep_expiring(self) -> None:
        while True:
            await self.call(self.inbox.forget_old)
            await self.call(self.runs.expire_approvals)
            await asyncio.sleep(min(_EXPIRY_SECONDS, self.settings.approval_timeout / 2))
