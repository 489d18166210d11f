"""Commit statuses: each run's result, the one that a name shows, and which the forge still lacks.

A name shows the worst result that stands. A result stands until a later run of its series has done
the same work again.
"""

import json
import time
from typing import Literal, NamedTuple

from hotlap.events import Conclusion
from hotlap.store.database import Database

ResultState = Conclusion | Literal["waiting", "running"]

UNFINISHED = ("running", "waiting")
_BEST_FIRST = (
    "skipped",
    "success",
    *UNFINISHED,
    "cancelled",
    "interrupted",
    "unavailable",
    "failure",
)
# GitHub ignores the case of a name.
_SAME_NAME = "repository = ?1 AND sha = ?2 AND context = ?3 COLLATE NOCASE"


class StatusName(NamedTuple):
    repository: str
    sha: str
    context: str


class StatusResult(NamedTuple):
    run: int
    job: int  # 0 for the whole run
    state: ResultState
    description: str
    series: str
    first_attempt: int

    @property
    def link(self) -> str:
        return f"/runs/{self.run}" + (f"/jobs/{self.job}" if self.job else "")


class CommitStatus(NamedTuple):
    name: StatusName
    shown: StatusResult
    changed: float
    check_run: int | None  # the one that is open on GitHub


def put_result(
    database: Database, name: StatusName, run: int, job: int, state: ResultState, description: str
) -> None:
    same = "SELECT 1 FROM status_results WHERE repository = ? AND sha = ? AND context = ?"
    before = _shown(database, name) if database.value(same, *name) else None
    database.execute(
        "INSERT OR REPLACE INTO status_results SELECT ?, ?, ?, id, ?, ?, ?, "
        "json_array(path, event, ref, inputs), coalesce(first_attempt, id) FROM runs WHERE id = ?",
        *(*name, job, state, description, run),
    )
    _drop_replaced(database, name)
    if _shown(database, name) != before:
        database.execute(
            "INSERT INTO statuses SELECT DISTINCT repository, sha, context, ?4, NULL "
            f"FROM status_results WHERE {_SAME_NAME} ON CONFLICT DO UPDATE SET changed = ?4",
            *(*name, time.time()),
        )


def finish_results(database: Database, run: int, state: Conclusion, description: str) -> None:
    """Those of the run that are still open."""
    query = "SELECT * FROM status_results WHERE run = ? AND state IN (?, ?) ORDER BY job DESC"
    for row in database.rows(query, run, *UNFINISHED):
        put_result(database, StatusName(*row[:3]), run, row["job"], state, description)


def runs_of_commit(database: Database, repository: str, sha: str) -> list[int]:
    """Those whose results stand, as far as they are still kept."""
    query = (
        "SELECT DISTINCT run FROM status_results AS own JOIN runs ON id = run "
        "WHERE own.repository = ? AND own.sha = ? AND job = 0 ORDER BY run"
    )
    return database.column(query, repository, sha)


def oldest_unsent(database: Database, repository: str, skip: int) -> CommitStatus | None:
    """After passing over `skip` of them, from the start again if there are too few."""
    query = "SELECT * FROM statuses WHERE repository = ? AND changed IS NOT NULL ORDER BY changed"
    if not (rows := database.rows(f"{query} LIMIT ?", repository, skip + 1)):
        return None
    row = rows[skip % len(rows)]
    name = StatusName(*row[:3])
    shown = _shown(database, name)
    return shown and CommitStatus(name, shown, row["changed"], row["check_run"])


def mark_sent(database: Database, status: CommitStatus, open_check_run: int | None) -> None:
    """It stays unsent if it has changed meanwhile."""
    own = "WHERE repository = ?1 AND sha = ?2 AND context = ?3"
    update = f"UPDATE statuses SET changed = nullif(changed, ?4), check_run = ?5 {own}"
    with database.transaction():
        database.execute(update, *status.name, status.changed, open_check_run)
        database.execute(
            f"DELETE FROM statuses {own} AND changed IS NULL AND check_run IS NULL", *status.name
        )


def drop_unsent_of_others(database: Database, repositories: list[str]) -> None:
    delete = "DELETE FROM statuses WHERE repository NOT IN (SELECT value FROM json_each(?))"
    database.execute(delete, json.dumps(repositories))


def _results(database: Database, name: StatusName) -> list[StatusResult]:
    query = f"SELECT * FROM status_results WHERE {_SAME_NAME}"
    return [StatusResult(*row[3:]) for row in database.rows(query, *name)]


def _shown(database: Database, name: StatusName) -> StatusResult | None:
    """While a series is tried again, its earlier failure is in doubt, and the name is pending."""
    results = _results(database, name)
    retried = {one.series: one.run for one in sorted(results) if one.state in UNFINISHED}
    standing = (one for one in results if one.run >= retried.get(one.series, 0))
    return max(standing, key=lambda one: (_BEST_FIRST.index(one.state), one.run), default=None)


def _drop_replaced(database: Database, name: StatusName) -> None:
    finished = [one for one in _results(database, name) if one.state not in UNFINISHED]
    for old in finished:
        if any(_replaces(database, new, old) for new in finished):
            delete = f"DELETE FROM status_results WHERE {_SAME_NAME} AND run = ?4 AND job = ?5"
            database.execute(delete, *name, old.run, old.job)


def _replaces(database: Database, new: StatusResult, old: StatusResult) -> bool:
    if new.series != old.series or new.run <= old.run:
        return False
    if new.first_attempt == old.first_attempt or old.state == "skipped":
        return True
    not_repeated = (
        "SELECT id FROM jobs WHERE run = ?1 AND ?2 IN (0, number) AND NOT (tolerated AND ?2 = 0) "
        "AND conclusion NOT IN ('success', 'skipped') "
        "EXCEPT SELECT id FROM jobs WHERE run = ?3 AND conclusion != 'skipped'"
    )
    return new.state != "skipped" and not database.rows(not_repeated, old.run, old.job, new.run)
