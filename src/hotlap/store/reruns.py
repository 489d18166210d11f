"""Enters a run's next attempt in the history, and carries over the jobs that need not run again."""

import json
import os
import shutil
import sqlite3
import time

from hotlap.engine.messages import JobEnded
from hotlap.engine.spec import JobSpec
from hotlap.store.database import Database
from hotlap.store.files.artifacts import artifacts_of_job, copy_artifacts
from hotlap.store.files.layout import run_folder
from hotlap.store.files.logs import JobLog
from hotlap.store.files.saved_jobs import has_saved_job
from hotlap.store.last_run import remember_run
from hotlap.store.reports import environment_file, inputs_folder

_COPIED_COLUMNS = {
    "steps": "number, name, outcome, conclusion, started, finished, summary, script",
    "annotations": "step, body",
    "notes": "text",
    "api_writes": "body",
}


def create_attempt(
    database: Database, process: str, earlier: int, sha: str = ""
) -> tuple[int, dict[str, str]]:
    """The new run's id, and its part of the `github` context. `sha` replaces the earlier one.

    As on GitHub, all attempts have one run_id and run_number: names of artifacts are made of them.
    """
    same = "identity, repository, path, workflow, title, number, event, ref, inputs"
    with database.transaction():
        first = database.value("SELECT coalesce(first_attempt, id) FROM runs WHERE id = ?", earlier)
        latest = database.value("SELECT max(attempt) FROM runs WHERE first_attempt = ?", first)
        run, number, attempt = database.rows(
            f"INSERT INTO runs ({same}, sha, process, started, attempt, repeats, first_attempt) "
            f"SELECT {same}, coalesce(?, sha), ?, ?, ?, id, ? FROM runs WHERE id = ? "
            "RETURNING id, number, attempt",
            *(sha or None, process, time.time(), (latest or 1) + 1, first, earlier),
        )[0]
        remember_run(database.home, run)
    old, new = (inputs_folder(database.home, one) for one in (earlier, run))
    run_folder(database.home, run).mkdir(parents=True, exist_ok=True)
    if old.is_dir():  # Shards that run again must divide the tests as the others did.
        shutil.copytree(old, new, dirs_exist_ok=True)
    return run, {"run_id": str(first), "run_number": str(number), "run_attempt": str(attempt)}


def attempt_with_saved_jobs(database: Database, run: int) -> int:
    """The run itself, unless its saved jobs have since passed to a later attempt."""
    query = (
        "SELECT remains.run, remains.job FROM runs AS own "
        "JOIN runs ON runs.first_attempt = coalesce(own.first_attempt, own.id) "
        "JOIN remains ON remains.run = runs.id "
        "WHERE own.id = ? AND runs.id > own.id AND runs.process IS NULL ORDER BY runs.id DESC"
    )
    later = (row[0] for row in database.rows(query, run) if has_saved_job(database.home, *row))
    failed = "SELECT number FROM jobs WHERE run = ? AND conclusion IN ('failure', 'cancelled')"
    is_whole = all(has_saved_job(database.home, run, job) for (job,) in database.rows(failed, run))
    return run if is_whole else next(later, run)


def resumed_attempts(database: Database, run: int, is_resumed: bool) -> list[int]:
    """The run and those that it went on from, as far back as they are resumed."""
    query = """
        WITH RECURSIVE chain AS (
            SELECT id, repeats FROM runs WHERE id = ? AND (resumed OR ?)
            UNION SELECT runs.id, runs.repeats FROM runs JOIN chain ON runs.id = chain.repeats
            WHERE runs.resumed
        ) SELECT id FROM chain ORDER BY id DESC"""
    return [attempt for (attempt,) in database.rows(query, run, is_resumed)]


class EarlierResults:
    """The jobs of an earlier run, as a run that repeats only its failures sees them."""

    def __init__(self, database: Database, earlier: int, run: int) -> None:
        self.earlier = earlier
        self._database = database
        self._run = run

    def keep(self, spec: JobSpec) -> JobEnded | None:
        """Copies the job's earlier result to the new run. None says that it must run."""
        old = None if spec.follows_new_work else self._counterpart(spec.number, self.earlier)
        if old is None or old["conclusion"] != "success":
            return None
        with self._database.transaction():
            self._copy_rows(old, spec.number)
            ids = artifacts_of_job(self._database, self.earlier, old["number"])
            copy_artifacts(self._database, self.earlier, ids, self._run, spec.number)
        self._link_files(old["number"], spec.number)
        reason = f"kept from run {old['kept_from'] or self.earlier}"
        return JobEnded(spec.number, "success", json.loads(old["outputs"]), reason, is_kept=True)

    def to_resume(self, spec: JobSpec) -> tuple[int, int] | None:
        """The run and number of the job's failure, unless a job before it has run again."""
        old = None if spec.follows_new_work else self._counterpart(spec.number, self.earlier)
        return (self.earlier, old["number"]) if old and old["started"] else None

    def knows(self, job: int) -> bool:
        return self._counterpart(job, self.earlier) is not None

    def was_unfinished(self, job: int) -> bool:
        """Whether it started in the earlier run, and did not succeed."""
        old = self._counterpart(job, self.earlier)
        return bool(old and old["started"] and old["conclusion"] != "success")

    def saved_job(self, job: int) -> tuple[int, int] | None:
        """The run that has the job's folder, and the job's number there.

        An attempt that is cancelled before the job's turn leaves the folder with the one before.
        """
        run: int | None = self.earlier
        while run:
            old = self._counterpart(job, run)
            if old and has_saved_job(self._database.home, run, old["number"]):
                return run, old["number"]
            if (old and old["conclusion"] == "success") or self._has_new_inputs(job, run):
                break
            run = self._database.value("SELECT repeats FROM runs WHERE id = ?", run)
        return None

    def _has_new_inputs(self, job: int, run: int) -> bool:
        """Whether a job that may come before this one ran in that run, and passed."""
        query = (
            "SELECT 1 FROM jobs WHERE run = ? AND conclusion = 'success' AND kept_from IS NULL "
            "AND started AND id != (SELECT id FROM jobs WHERE run = ? AND number = ?)"
        )
        return bool(self._database.rows(query, run, self._run, job))

    def _counterpart(self, job: int, earlier: int) -> sqlite3.Row | None:
        """Jobs are numbered as they become ready, which differs from run to run."""
        query = (
            "SELECT other.*, other.name = own.name AS has_name FROM jobs AS own JOIN jobs AS other "
            "ON other.run = ? AND other.id = own.id AND other.matrix = own.matrix "
            "WHERE own.run = ? AND own.number = ? ORDER BY other.number"
        )
        olds = self._database.rows(query, earlier, self._run, job)
        news = self._database.rows(query, self._run, self._run, job)
        if len(olds) == len(news) == 1:
            return olds[0]
        # A matrix may repeat a combination, and a workflow may be called once for each.
        olds, news = ([row for row in rows if row["has_name"]] for rows in (olds, news))
        twins = zip(olds, news, strict=False)
        return next((old for old, new in twins if new["number"] == job), None)

    def _copy_rows(self, old: sqlite3.Row, job: int) -> None:
        for table, columns in _COPIED_COLUMNS.items():
            self._database.execute(
                f"INSERT INTO {table} (run, job, {columns}) "
                f"SELECT ?, ?, {columns} FROM {table} WHERE run = ? AND job = ?",
                *(self._run, job, self.earlier, old["number"]),
            )
        self._database.execute(
            "UPDATE jobs SET started = ?, finished = ?, devices = ?, resumed_at = ?, kept_from = ? "
            "WHERE run = ? AND number = ?",
            *(old[column] for column in ("started", "finished", "devices", "resumed_at")),
            *(old["kept_from"] or self.earlier, self._run, job),
        )
        # A result that is from another commit, or from a resumed run, is no full run of this one.
        self._database.execute(
            "UPDATE runs SET resumed = 1 WHERE id = ? AND EXISTS (SELECT 1 FROM runs AS other "
            "WHERE other.id = ? AND (other.resumed OR other.sha != runs.sha))",
            *(self._run, self.earlier),
        )

    def _link_files(self, old: int, new: int) -> None:
        home = self._database.home
        JobLog(home, self.earlier, old).copy_to(JobLog(home, self._run, new))
        if (environment := environment_file(home, self.earlier, old)).exists():
            os.link(environment, environment_file(home, self._run, new))
