"""Ways to use the database: a connection for each thread, no waiting for locks, plain errors."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.store.database import Database, P, T, is_locked, is_out_of_space
from hotlap.store.space import DiskReserve

_RETRY_SECONDS = 1
# False while a request is being answered: its sender would rather hear that the disk is full.
waits_for_room = ContextVar("waits_for_room", default=True)


class ServerDatabase(Database):
    """Each thread has a connection of its own, and the event loop may use none.

    The service's changes all go through `call`, whose one thread makes them in order. Readers in
    other threads wait for no writer, since the database has a write-ahead log.
    """

    def __init__(self, home: Path) -> None:
        self._of_thread = threading.local()
        self._writer = ThreadPoolExecutor(1, "database")
        self.reserve = DiskReserve(home)
        self.reserve.release_if_full()
        super().__init__(home)

    async def call(self, function: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
        """It is tried again while the disk is full, or another process keeps the write lock."""
        work = partial(function, *arguments, **named)
        while True:
            try:
                return await asyncio.wrap_future(self._writer.submit(self._with_reserve, work))
            except (OSError, sqlite3.OperationalError) as error:
                if not (waits_for_room.get() and (is_out_of_space(error) or is_locked(error))):
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    def close(self) -> None:
        self._writer.shutdown()
        super().close()

    def _with_reserve(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except (OSError, sqlite3.OperationalError) as error:
            if not is_out_of_space(error):
                raise
        self.reserve.release()
        return work()  # Even if there was none: another thread may have released it meanwhile.

    @property
    def _connection(self) -> sqlite3.Connection:
        assert not asyncio._get_running_loop(), "the event loop must not wait on the database"
        if not hasattr(self._of_thread, "connection"):
            self._of_thread.connection = self._connect()
        connection: sqlite3.Connection = self._of_thread.connection
        return connection


@contextmanager
def unless_locked(database: Database) -> Iterator[None]:
    """For writes that can be put off: the block ends at once on another's lock or a full disk."""
    timeout = database.value("PRAGMA busy_timeout")
    database.execute("PRAGMA busy_timeout = 0")
    try:
        yield
    except sqlite3.OperationalError as error:
        if not (is_locked(error) or is_out_of_space(error)):
            raise
    finally:
        database.execute(f"PRAGMA busy_timeout = {timeout}")


@contextmanager
def errors_reported_as(problem: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise HotlapError(f"{problem}: {error}") from None
