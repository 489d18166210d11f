"""What each job of a rerun takes from the run that it repeats."""

from pathlib import Path

from hotlap import events
from hotlap.engine.messages import JobEnded
from hotlap.engine.spec import JobSpec
from hotlap.runner.resources import RunResources, SavedJob
from hotlap.store.database import Database
from hotlap.store.files.saved_jobs import saved_job_paths
from hotlap.store.reruns import EarlierResults


class EarlierRun:
    def __init__(
        self, database: Database, earlier: int, run: RunResources, *, resumes: bool
    ) -> None:
        self._home = database.home
        self._results = EarlierResults(database, earlier, run.id)
        self._run = run
        self._resumes = resumes

    def result(self, spec: JobSpec) -> JobEnded | None:
        return self._results.keep(spec)

    def saved_job(self, spec: JobSpec) -> SavedJob | None:
        """Says why, if a job that failed has to start from its first step."""
        if not self._resumes:
            return None
        if spec.follows_new_work:
            why = "a job before it ran again"
        elif found := self._results.saved_job(spec.number):
            return saved_job_of(self._home, *found)
        elif self._results.knows(spec.number):
            why = why_not_saved(self._results.earlier)
        else:
            self._note(spec, f"run {self._results.earlier} has no job with its id and matrix")
            return None
        if self._results.was_unfinished(spec.number):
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
