"""Opens the SQLite database, and brings its schema up to date."""

import errno
import fcntl
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.store.last_run import last_remembered, remember_run
from hotlap.store.safety import check_sqlite, claim_for_this_host

P = ParamSpec("P")
T = TypeVar("T")

DatabaseError = sqlite3.DatabaseError
DATABASE_FILE = "history.sqlite"
_WAY_OUT = "use `hotlap restore`, or start afresh by moving the file away or setting HOTLAP_HOME"
DAMAGED = f"{DATABASE_FILE} in the state folder is damaged; {_WAY_OUT}"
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
            is_new = not (home / DATABASE_FILE).exists()
            if self._version() != len(migrations):
                self._migrate(migrations, is_new)
        except (OSError, sqlite3.DatabaseError) as error:
            fix = (
                _WAY_OUT if is_damage(error) else "repair it, or set HOTLAP_HOME to another folder"
            )
            raise HotlapError(f"cannot open {home / DATABASE_FILE}: {error}; {fix}") from None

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

    def copy_to(self, file: Path) -> None:
        """As it is at one moment. Writers go on meanwhile."""
        self.execute("VACUUM INTO ?", str(file))

    def close(self) -> None:
        self._connection.close()

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        return self._connect()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.home / DATABASE_FILE, timeout=60, isolation_level=None)
        connection.row_factory = sqlite3.Row
        connection.create_function("caseless", 1, caseless, deterministic=True)
        connection.executescript("PRAGMA foreign_keys=ON; PRAGMA synchronous=NORMAL")
        return connection

    def _version(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def _set_orphans_aside(self, is_new: bool) -> None:
        """The runs and caches of a database that is gone. They are the first to make room."""
        if not any(self.home.glob("runs/*")):
            return
        if not is_new:
            file = self.home / DATABASE_FILE
            raise HotlapError(f"{file} is empty, though there are runs beside it; {_WAY_OUT}")
        remember_run(self.home, last_remembered(self.home))
        (orphans := self.home / "orphans" / str(time.time_ns())).mkdir(parents=True)
        for folder in (*self.home.glob("runs"), *self.home.glob("caches")):
            folder.rename(orphans / folder.name)

    def _migrate(self, migrations: Sequence[str], is_new: bool) -> None:
        # SQLite does not wait for others when it changes the journal mode, so a lock does.
        with (self.home / "migration.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            version = self._version()
            if version > len(migrations):
                raise HotlapError(
                    f"{self.home} was written by a newer Hotlap (schema {version}); "
                    "upgrade Hotlap, or set HOTLAP_HOME to another folder"
                )
            if not version:
                self._set_orphans_aside(is_new)
            self._connection.executescript("PRAGMA auto_vacuum=FULL; PRAGMA journal_mode=WAL")
            for number, script in enumerate(migrations[version:], version + 1):
                with self._connection:
                    whole = f"BEGIN IMMEDIATE; {script}\n; PRAGMA user_version={number}; COMMIT"
                    self._connection.executescript(whole)


def caseless(text: str) -> str:
    """SQLite's own `lower` and `LIKE` know only ASCII."""
    if text.isascii():
        return text.lower()
    import unicodedata

    return unicodedata.normalize("NFKC", text).casefold()


def is_out_of_space(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def is_locked(error: Exception) -> bool:
    return _code(error) == sqlite3.SQLITE_BUSY


def is_damage(error: Exception) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_storage_fault(error: Exception) -> bool:
    """Such an error says nothing of the run or the event that met it."""
    return is_out_of_space(error) or is_locked(error) or is_damage(error)


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
