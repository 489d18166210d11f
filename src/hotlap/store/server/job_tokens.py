"""The tokens that jobs were given, kept until they are revoked so that a restart forgets none."""

import time
from typing import NamedTuple

from hotlap.store.database import Database


class SealedToken(NamedTuple):
    id: int
    api_url: str
    sealed: bytes


def put_token(
    database: Database, attempt: int, api_url: str, sealed: bytes, expires: float
) -> None:
    insert = "INSERT INTO job_tokens (attempt, api_url, sealed, expires) VALUES (?,?,?,?)"
    database.execute(insert, attempt, api_url, sealed, expires)


def spent_tokens(database: Database) -> list[SealedToken]:
    """Those whose attempt is over. The ones that have expired by themselves are forgotten."""
    rows = database.rows(
        "SELECT id, api_url, sealed, expires FROM job_tokens "
        "WHERE attempt NOT IN (SELECT id FROM attempts WHERE outcome IS NULL)"
    )
    now = time.time()
    for row in rows:
        if row["expires"] <= now:
            drop_token(database, row["id"])
    return [SealedToken(*row[:3]) for row in rows if row["expires"] > now]


def drop_token(database: Database, number: int) -> None:
    database.execute("DELETE FROM job_tokens WHERE id = ?", number)
