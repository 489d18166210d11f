"""Drives the server's runs: feeds each engine its journal, and carries out its commands once."""

import logging

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.engine import messages
from hotlap.engine.driver import RunDriver
from hotlap.engine.spec import JobSpec
from hotlap.engine.state_machine import Engine
from hotlap.expressions import Scope
from hotlap.server.runs import Runs
from hotlap.store.database import is_storage_fault
from hotlap.store.reruns import EarlierResults
from hotlap.store.server.attempts import CANCEL
from hotlap.workflow.concurrency import Concurrency
from hotlap.workflow.nodes import field
from hotlap.workflow.templates import render_text

_log = logging.getLogger(__name__)


class Engines:
    """Those of the runs that are going. Each is rebuilt from its journal when it is missing."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._journal = runs.journal
        self._engines: dict[int, tuple[Engine, int]] = {}  # each with the entries it has had

    def advance(self, run: int) -> bool:
        """Tells the engine the entries that it has not had. False once the run is over."""
        engine, seen = self._engines.pop(run, (None, 0))
        if self._journal.obeyed(run) is None:
            return False
        try:
            engine = engine or self._journal.plan(run).engine()
            while entries := self._journal.entries(run, seen):
                for event in entries:
                    seen += 1
                    self._obey(run, seen, engine.handle(event))
        except Exception as error:
            if is_storage_fault(error):
                raise
            _log.exception("run %d cannot go on", run)
            reason = str(error) if isinstance(error, HotlapError) else "it met a bug in Hotlap"
            self._runs.end_now(run, "failure", reason)
        else:
            if self._journal.obeyed(run) is not None:
                self._engines[run] = engine, seen
        return run in self._engines

    def _obey(self, run: int, entry: int, commands: list[messages.Command]) -> None:
        """The commands take effect together with the count of entries obeyed."""
        with self._runs.database.transaction():
            obeyed = self._journal.obeyed(run)
            if obeyed is not None and entry > obeyed:
                self._journal.mark_obeyed(run, entry)
                driver = ServerDriver(run, self._runs)
                for command in commands:
                    driver.obey(command)


class ServerDriver(RunDriver):
    """To be used inside a transaction."""

    def __init__(self, run: int, runs: Runs) -> None:
        self._runs = runs
        self._plan = runs.journal.plan(run)
        super().__init__(run, runs.masker(self._plan))

    def emit(self, event: events.RunEvent) -> None:
        self._runs.emit(event)

    def tell(self, event: messages.Event) -> None:
        self._runs.journal.tell(self.run, event)

    def earlier_result(self, spec: JobSpec) -> messages.JobEnded | None:
        earlier, database = self._plan.keeps_from, self._runs.database
        return EarlierResults(database, earlier, self.run).keep(spec) if earlier else None

    def is_killed(self) -> bool:
        return self._runs.journal.is_killed(self.run)

    def start_job(self, spec: JobSpec) -> None:
        try:
            node = field(spec.job.environment, "name") or spec.job.environment
            environment = render_text(node, Scope(spec.contexts)).strip()
        except HotlapError as error:
            self.tell(messages.JobEnded(spec.number, "failure", reason=str(error)))
            return
        repository = self._runs.settings.find_repository(self._plan.source.name)
        protected = repository.protected_environments if repository else ()
        needs_approval = environment.lower() in map(str.lower, protected)
        resumes = self._runs.failure_to_resume(self.run, spec)
        self._runs.queue.add(
            self.run, spec, environment, needs_approval=needs_approval, resumes=resumes
        )

    def cancel_job(self, job: int) -> None:
        self._runs.stop_job(self.run, job, CANCEL)

    def request_group(self, ticket: int, concurrency: Concurrency) -> None:
        plan = self._plan
        # A fork chooses its groups' names, and must not cancel the repository's own runs.
        fork = plan.cache_scopes[0] if plan.trust == "fork" else ""
        self._runs.groups.request(self.run, ticket, f"{plan.source.identity}\n{fork}", concurrency)

    def release_group(self, ticket: int) -> None:
        self._runs.groups.release(self.run, ticket)

    def conclude(self, conclusion: events.Conclusion, reason: str) -> None:
        name = self._runs.journal.unavailable_job(self.run)
        if name and conclusion in ("success", "unavailable"):
            conclusion, reason = "failure", f"no machine could run {name}"
        self._runs.conclude(self.run, conclusion, reason)
