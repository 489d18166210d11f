"""Keeps a runner's job in this machine's history."""

import logging
from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from hotlap import events
from hotlap.common.masking import Masker
from hotlap.store.database import Database, DatabaseError
from hotlap.store.github_runs import create_github_run
from hotlap.store.recorder import Recorder
from hotlap.worker.github_runner.ephemeral import JOB_NUMBER, RunnerOutcome
from hotlap.worker.github_runner.job import GitHubJob
from hotlap.worker.storage import LocalReports

_log = logging.getLogger(__name__)


class StoredJobRecording:
    """A runner that never gets a job leaves nothing."""

    def __init__(
        self, database: Database, process: str, on_begin: Callable[[int, GitHubJob], str]
    ) -> None:
        """`on_begin` hears of the new run, and gives what to tell the job's log."""
        self.run = 0
        self._database = database
        self._process = process
        self._on_begin = on_begin
        self._record = Recorder(database)
        self._early: list[events.RunEvent] = []
        self._reports: LocalReports | None = None

    def emit(self, event: events.RunEvent) -> None:
        """The job's result is GitHub's to keep, so a fault of the history must not fail it."""
        if not self.run:
            self._early.append(event)
            return
        try:
            self._record(structs.replace(event, run=self.run))
        except (OSError, DatabaseError) as error:
            _log.warning("cannot write the history of run %d: %s", self.run, error)

    def begin(self, job: GitHubJob) -> str:
        database, github = self._database, job.github
        run = create_github_run(database, self._process, job.describe())
        first = [
            events.RunStarted(0, github["workflow"], job.name),
            # A matrix shows in the name.
            events.JobQueued(0, JOB_NUMBER, job.name, job.name, None),
            events.JobStarted(0, JOB_NUMBER),
        ]
        self._record.together(structs.replace(one, run=run) for one in (*first, *self._early))
        self.run, self._reports = run, LocalReports(database, run, job.identity, job.ancestry)
        return self._on_begin(run, job)

    def finish(self, outcome: RunnerOutcome) -> None:
        self.emit(events.JobFinished(0, JOB_NUMBER, outcome.conclusion, outcome.reason))
        self.emit(events.RunFinished(0, outcome.conclusion))

    async def fetch_inputs(self, folder: Path) -> None:
        if self._reports:
            await self._reports.fetch_inputs(folder)

    async def collect_reports(
        self, job: int, job_dir: Path, masker: Masker, note: Callable[[str], None]
    ) -> None:
        if self._reports:
            await self._reports.collect_reports(job, job_dir, masker, note)
