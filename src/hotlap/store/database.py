"""Opens the SQLite database, and brings its schema up to date."""

import fcntl
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.store.safety import check_sqlite, claim_for_this_host

P = ParamSpec("P")
T = TypeVar("T")

_FILE = "history.sqlite"
# The schema's version is the number of files applied. Append only: never edit a released one.
MIGRATIONS = tuple(
    file.read_text() for file in sorted(Path(__file__).with_name("migrations").glob("*.sql"))
)


class Database:
    def __init__(self, home: Path, migrations: Sequence[str] = MIGRATIONS) -> None:
        self.home = home
        check_sqlite()
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            claim_for_this_host(home)
            if self._version() != len(migrations):
                self._migrate(migrations)
        except (OSError, sqlite3.DatabaseError) as error:
            fix = "repair it, or set HOTLAP_HOME to another folder"
            raise HotlapError(f"cannot open {home / _FILE}: {error}; {fix}") from None

    async def call(self, function: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
        """How a coroutine runs code that uses the database. A server's runs it in a thread."""
        return function(*arguments, **named)

    def execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    def rows(self, statement: str, *values: object) -> list[sqlite3.Row]:
        return self.execute(statement, *values).fetchall()

    def column(self, statement: str, *values: object) -> list[Any]:
        return [row[0] for row in self.rows(statement, *values)]

    def records(self, kind: type[T], statement: str, *values: object) -> list[T]:
        """The columns are matched to the fields by name."""
        rows = self.rows(statement, *values)
        return [msgspec.convert(dict(row), kind, strict=False) for row in rows]

    def value(self, statement: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(statement, *values)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One inside another is part of that one."""
        if self._connection.in_transaction:
            yield
            return
        self.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    @contextmanager
    def durably(self) -> Iterator[None]:
        """A transaction that outlasts a power cut, and not only a killed process."""
        self.execute("PRAGMA synchronous=FULL")
        try:
            with self.transaction():
                yield
        finally:
            self.execute("PRAGMA synchronous=NORMAL")

    def close(self) -> None:
        self._connection.close()

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        return self._connect()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.home / _FILE, timeout=60, isolation_level=None)
        connection.row_factory = sqlite3.Row
        connection.executescript("PRAGMA foreign_keys=ON; PRAGMA synchronous=NORMAL")
        return connection

    def _version(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def _migrate(self, migrations: Sequence[str]) -> None:
        # SQLite does not wait for others when it changes the journal mode, so a lock does.
        with (self.home / "migration.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            version = self._version()
            if version > len(migrations):
                raise HotlapError(
                    f"{self.home} was written by a newer Hotlap (schema {version}); "
                    "upgrade Hotlap, or set HOTLAP_HOME to another folder"
                )
            self._connection.executescript("PRAGMA auto_vacuum=FULL; PRAGMA journal_mode=WAL")
            for number, script in enumerate(migrations[version:], version + 1):
                with self._connection:
                    whole = f"BEGIN IMMEDIATE; {script}\n; PRAGMA user_version={number}; COMMIT"
                    self._connection.executescript(whole)


def is_out_of_space(error: Exception) -> bool:
    """Whether this is how SQLite reports a full disk."""
    codes = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    return isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode & 0xFF in codes
