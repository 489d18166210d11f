"""Keeps run numbers from being used twice, when the database is lost or an older one comes back."""

from hotlap.store.database import Database
from hotlap.store.last_run import remember_run


def next_number(database: Database, identity: str, path: str) -> int:
    """For a workflow's next run. One that is new starts after the numbers that were skipped."""
    skipped = "SELECT total(last) FROM run_numbers WHERE identity = '' AND path = ''"
    insert = f"INSERT INTO run_numbers VALUES (?, ?, 1 + ({skipped}))"
    upsert = f"{insert} ON CONFLICT DO UPDATE SET last = last + 1 RETURNING last"
    return int(database.value(upsert, identity, path))


def last_recorded(database: Database) -> int:
    return int(database.value("SELECT total(seq) FROM sqlite_sequence WHERE name = 'runs'"))


def continue_after(database: Database, last: int) -> None:
    """Any workflow may have had all the runs that are missing, so each skips as many numbers."""
    if last <= last_recorded(database):
        return
    with database.transaction():
        if (missing := last - last_recorded(database)) > 0:
            database.execute("DELETE FROM sqlite_sequence WHERE name = 'runs'")
            database.execute("INSERT INTO sqlite_sequence VALUES ('runs', ?)", last)
            database.execute("INSERT OR IGNORE INTO run_numbers VALUES ('', '', 0)")
            database.execute("UPDATE run_numbers SET last = last + ?", missing)
            remember_run(database.home, last)
