"""Ways to use the database: a connection for each thread, no waiting for locks, plain errors."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.store.database import Database


class ThreadConnections(threading.local):
    """Each thread that asks for `database` gets a connection of its own."""

    def __init__(self, home: Path) -> None:
        self._home = home

    @cached_property
    def database(self) -> Database:
        return Database(self._home)


@contextmanager
def unless_locked(database: Database) -> Iterator[None]:
    """For writes that can be put off: the block ends at once if another connection is writing."""
    timeout = database.value("PRAGMA busy_timeout")
    database.execute("PRAGMA busy_timeout = 0")
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
    finally:
        database.execute(f"PRAGMA busy_timeout = {timeout}")


@contextmanager
def errors_reported_as(problem: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise HotlapError(f"{problem}: {error}") from None
