"""The server without its web layer. All of it runs on one event loop."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import Protocol

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import in_daemon_thread
from hotlap.planning.plan import RunSource
from hotlap.server.forges.statuses import StatusReporter
from hotlap.server.runs import Runs
from hotlap.server.scheduling.job_requests import JobRequests
from hotlap.server.scheduling.scheduler import Scheduler
from hotlap.server.scheduling.waiting import Waiting, list_waiting
from hotlap.server.settings import ServerSettings
from hotlap.server.triggers.planner import Planner
from hotlap.server.triggers.repository_watcher import RepositoryWatcher
from hotlap.server.triggers.workflow_run import WorkflowRunEvents
from hotlap.server.turns import Turns
from hotlap.server.vault import WEBHOOK_SECRET, Vault
from hotlap.store.database import Database
from hotlap.store.processes import request_cancellation
from hotlap.store.server.attempts import Attempt, Attempts
from hotlap.store.server.deliveries import Delivery, Inbox
from hotlap.store.server.journal import SERVER, Journal
from hotlap.store.server.queue import JobQueue
from hotlap.worker.state import tidy
from hotlap.workflow.model import Workflow

_log = logging.getLogger(__name__)
_TIDY_SECONDS = 600


class Backend(Protocol):
    """Drives engines and runs attempts. Its plain methods may be called inside a transaction."""

    def wake(self, run: int) -> None:
        """The run's journal has new entries. Each goes to its engine, and then to `Runs.obey`."""

    def start(self, attempt: Attempt) -> None:
        """It must end in `Attempts.finish`, `lose` or `hand_back`."""

    def stop(self, attempt: Attempt) -> None: ...

    async def serve(self) -> None:
        """Also picks up the attempts that were live when the server last stopped."""


class Service:
    def __init__(self, settings: ServerSettings, database: Database) -> None:
        self.settings = settings
        self.database = database
        self.vault = Vault(database, settings.key_path)
        self.vault.check(one.name for one in settings.repositories)
        self.inbox = Inbox(database)
        self.journal = Journal(database)
        self.turns = Turns(database, self.journal)
        self.queue = JobQueue(database, self.journal, settings)
        self.attempts = Attempts(database, self.queue, settings.attempts)
        self.scheduler = Scheduler(database, self.queue, self.attempts, settings.unmatched_timeout)
        self.orders = JobRequests(database, self.journal, self.vault, settings, self._refs_of)
        self.runs = Runs(
            database, self.journal, self.turns, self.queue, self.attempts, self.vault, settings
        )
        self.watches = {
            one.name: RepositoryWatcher(Planner(one, settings.home), self.inbox, self.runs)
            for one in settings.repositories
        }
        self._statuses = StatusReporter(database, settings, self.vault)
        self.runs.listeners += [
            self._statuses,
            WorkflowRunEvents(self.inbox, self.journal, settings.url),
        ]
        self._let_go_of_removed()

    def troubles(self) -> dict[str, str]:
        """By repository: what keeps its events from coming in, or its results from going out."""
        found = {
            name: watch.trouble or self._deafness(watch) or self._statuses.troubles.get(name, "")
            for name, watch in self.watches.items()
        }
        return {name: trouble for name, trouble in found.items() if trouble}

    async def serve(self, backend: Backend) -> None:
        self.journal.on_entry = backend.wake
        self.scheduler.on_start = backend.start
        self.attempts.on_stop = backend.stop
        async with asyncio.TaskGroup() as tasks:
            duties = (backend.serve, self.scheduler.serve, self._statuses.serve, self._keep_tidy)
            for duty in (*duties, *(watch.serve for watch in self.watches.values())):
                tasks.create_task(duty())
            self.heed_cancellations()
            for run in self.journal.begun_runs():
                backend.wake(run)

    def cancel(self, run: int, by: str) -> None:
        """The second request kills the run."""
        update = (
            "UPDATE runs SET cancel_requested = cancel_requested + 1 WHERE id = ? AND process = ? "
            "RETURNING cancel_requested"
        )
        with self.database.transaction():
            if count := self.database.value(update, run, SERVER):
                self.runs.cancel(run, f"{by} cancelled it", kill=count > 1)
                return
        if not request_cancellation(self.database, run):
            raise HotlapError(f"run {run} is not going")

    def heed_cancellations(self) -> None:
        """Those that `hotlap cancel` wrote in the state folder."""
        query = "SELECT id, cancel_requested FROM runs WHERE process = ? AND cancel_requested"
        for run, count in self.database.rows(query, SERVER):
            self.runs.cancel(run, "`hotlap cancel` asked for it", kill=count > 1)

    async def dispatchable(self, repository: str) -> list[Workflow]:
        watch = self._watch(repository)
        await watch.catch_up()
        workflows = await watch.workflows()
        return [one for one in workflows if "workflow_dispatch" in one.triggers]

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
        verdict = await self._watch(repository).plan(
            Delivery("workflow_dispatch", payload, workflow)
        )
        if problems := [
            *verdict.objections,
            *(one.mistakes for one in verdict.plans if one.mistakes),
        ]:
            raise HotlapError(problems[0])
        with self.database.durably():
            return self.runs.begin(verdict.plans[0])

    def waiting(self, run: int | None = None) -> list[Waiting]:
        """Runs and jobs that have not started, oldest first, each with the reason."""
        return list_waiting(self.database, self.scheduler, self.attempts, run)

    def _deafness(self, watch: RepositoryWatcher) -> str:
        repository = watch.planner.repository
        names = {one.name for one in self.vault.names(repository.name) if not one.environment}
        if repository.poll or WEBHOOK_SECRET in names:
            return ""
        return (
            f"no push can start a run; set the secret {WEBHOOK_SECRET}, or `poll` in the settings"
        )

    def _let_go_of_removed(self) -> None:
        """Nothing would guard the environments of a repository that has left the settings."""
        reason = "its repository is no longer in the server's settings"
        going = self.database.rows("SELECT id, identity FROM runs WHERE process = ?", SERVER)
        with self.database.transaction():
            for run, identity in going:
                is_known = self.settings.repository_at(identity)
                if not is_known and self.journal.plan(run).trust != "remote":
                    self.runs.end_now(run, "cancelled", reason)
            self.inbox.settle_all_but(self.watches, reason)
            self._statuses.drop_unwanted()

    def _watch(self, repository: str) -> RepositoryWatcher:
        return self.watches[self.settings.repository(repository).name]

    def _refs_of(self, source: RunSource) -> Mapping[str, str]:
        watch = self.watches.get(source.name)
        is_mirrored = watch and watch.planner.repository.identity == source.identity
        return (watch.planner.mirror.refs if watch and is_mirrored else {}) | source.more_refs

    async def _keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            self.inbox.forget_old()
            try:
                await in_daemon_thread(self._collector())
            except (OSError, HotlapError) as error:
                _log.warning("cannot tidy the state folder: %s", error)

    def _collector(self) -> Callable[[], None]:
        # Sparing anything lets it drop download caches too, which is safe while no job runs.
        spare = () if self.attempts.all_live() else (0,)

        def collect_apart() -> None:
            with contextlib.closing(Database(self.settings.home)) as database:
                tidy(database, self.settings.machine.max_state_size, spare)

        return collect_apart
