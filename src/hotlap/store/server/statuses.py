"""Commit statuses. Each waits here until the forge has taken it."""

import json
import time
from typing import NamedTuple

from hotlap.store.database import Database


class CommitStatus(NamedTuple):
    repository: str
    sha: str
    context: str
    run: int
    state: str
    description: str
    link: str
    changed: float


def put_status(database: Database, status: CommitStatus) -> None:
    """A newer state replaces one that is unsent, and an older run never overrules a newer."""
    database.execute(
        "INSERT INTO statuses VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE "
        "SET run = ?4, state = ?5, description = ?6, link = ?7, changed = ?8 WHERE run <= ?4",
        *status,
    )


def close_pending(database: Database, run: int, state: str, description: str) -> None:
    update = "UPDATE statuses SET state = ?, description = ?, changed = ?"
    pending = "WHERE run = ? AND state = 'pending'"
    database.execute(f"{update} {pending}", state, description, time.time(), run)


def oldest_unsent(database: Database, repository: str, limit: int) -> list[CommitStatus]:
    query = "SELECT * FROM statuses WHERE repository = ? AND changed IS NOT NULL ORDER BY changed"
    return [CommitStatus(*row) for row in database.rows(f"{query} LIMIT ?", repository, limit)]


def mark_sent(database: Database, status: CommitStatus) -> None:
    """Unless it has changed meanwhile."""
    database.execute(
        "UPDATE statuses SET changed = NULL "
        "WHERE repository = ? AND sha = ? AND context = ? AND changed = ?",
        *(status.repository, status.sha, status.context, status.changed),
    )


def drop_unsent_of_others(database: Database, repositories: list[str]) -> None:
    database.execute(
        "DELETE FROM statuses WHERE changed IS NOT NULL "
        "AND repository NOT IN (SELECT value FROM json_each(?))",
        json.dumps(repositories),
    )
