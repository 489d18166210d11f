"""What a run's jobs would have posted to GitHub."""

import msgspec

from hotlap.events import ApiWrite
from hotlap.store.database import Database


def add_api_write(database: Database, run: int, job: int, write: ApiWrite) -> None:
    body = msgspec.json.encode(write).decode()
    database.execute("INSERT INTO api_writes VALUES (?,?,?)", run, job, body)


def list_api_writes(database: Database, run: int) -> list[ApiWrite]:
    rows = database.rows("SELECT body FROM api_writes WHERE run = ? ORDER BY rowid", run)
    return [msgspec.json.decode(row["body"], type=ApiWrite) for row in rows]


def copy_api_writes(database: Database, earlier: int, run: int, job: int) -> None:
    """A resumed job finds what it had posted, as it would on GitHub."""
    database.execute(
        "INSERT INTO api_writes SELECT ?2, ?3, body FROM api_writes WHERE run = ?1 AND job IN "
        "(SELECT old.number FROM jobs old JOIN jobs new USING (id, matrix) "
        "WHERE old.run = ?1 AND new.run = ?2 AND new.number = ?3) ORDER BY rowid",
        *(earlier, run, job),
    )
