"""Keeps run numbers from being used twice, when the database is lost or an older one comes back.

The newest run's id is also kept in a file beside the database.
"""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hotlap.store.database import Database

_FILE = "last-run"


def next_number(database: "Database", identity: str, path: str) -> int:
    """For a workflow's next run. One that is new starts after the numbers that were skipped."""
    skipped = "SELECT total(last) FROM run_numbers WHERE identity = '' AND path = ''"
    insert = f"INSERT INTO run_numbers VALUES (?, ?, 1 + ({skipped}))"
    upsert = f"{insert} ON CONFLICT DO UPDATE SET last = last + 1 RETURNING last"
    return int(database.value(upsert, identity, path))


def remember_run(home: Path, run: int) -> None:
    """In place and at one width, so that neither a crash nor a full disk can empty the file."""
    file = os.open(home / _FILE, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        os.write(file, b"%19d\n" % run)
    finally:
        os.close(file)


def last_remembered(home: Path) -> int:
    with contextlib.suppress(OSError, ValueError):
        return int((home / _FILE).read_bytes())
    return max((int(one.name) for one in home.glob("runs/*") if one.name.isdecimal()), default=0)


def last_recorded(database: "Database") -> int:
    return int(database.value("SELECT total(seq) FROM sqlite_sequence WHERE name = 'runs'"))


def continue_after(database: "Database", last: int) -> None:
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
