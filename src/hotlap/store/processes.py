"""How Hotlap processes find each other. Life is a held lock, never a process id."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hotlap.common.errors import HotlapError
from hotlap.store.database import Database
from hotlap.store.last_run import last_remembered
from hotlap.store.numbering import continue_after
from hotlap.store.recorder import close_run

# In place of a process's token, for the runs of a server, which outlive its process.
SERVER = "server"
_FIFO = "bell"


class ProcessLock(NamedTuple):
    """This process, as the others see it."""

    token: str
    folder: Path  # scratch space, cleared away when the process ends in any way
    wakeup_fd: int  # readable when another process has changed something of ours

    def clear_wakeups(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.wakeup_fd, 1 << 16)


@contextlib.contextmanager
def hold_process_lock(database: Database) -> Iterator[ProcessLock]:
    continue_after(database, last_remembered(database.home))  # This process may begin runs.
    token = os.urandom(8).hex()
    folder = _folder(database.home, token)
    folder.mkdir(parents=True)
    os.mkfifo(folder / _FIFO)
    with (folder / "lock").open("w") as lock, open(folder / _FIFO, "r+b", buffering=0) as fifo:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.set_blocking(fifo.fileno(), False)
        database.execute("INSERT INTO processes VALUES (?)", token)
        try:
            yield ProcessLock(token, folder, fifo.fileno())
        finally:
            _clear(database, token)


@contextlib.contextmanager
def hold_server_lock(home: Path, process: ProcessLock) -> Iterator[None]:
    """A state folder has one server, which `hotlap cancel` wakes under a fixed name."""
    with (home / "server.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fix = "stop it, or set HOTLAP_HOME to another folder"
            raise HotlapError(f"another server is using {home}; {fix}") from None
        link = _folder(home, SERVER)
        link.unlink(missing_ok=True)
        link.symlink_to(process.token)
        try:
            yield
        finally:
            link.unlink(missing_ok=True)


def wake_process(home: Path, token: str) -> None:
    # A FIFO that is gone has nobody to wake, and one that is full will wake its reader anyway.
    with contextlib.suppress(OSError):
        fifo = os.open(_folder(home, token) / _FIFO, os.O_WRONLY | os.O_NONBLOCK)
        with open(fifo, "wb", buffering=0) as file:
            file.write(b".")


def has_ended(home: Path, token: str, *, wait: bool = False) -> bool:
    try:
        with (_folder(home, token) / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass
    return True


def clear_ended(database: Database) -> bool:
    """Marks the runs of killed processes as interrupted. Says whether there were any."""
    tokens = database.column("SELECT token FROM processes")
    ended = [token for token in tokens if has_ended(database.home, token)]
    for token in ended:
        _clear(database, token)
    return bool(ended)


def request_cancellation(database: Database, run: int, times: int = 1, by: str = "") -> bool:
    """False if the run is over already. A run that is asked twice is killed."""
    update = "UPDATE runs SET cancel_requested = cancel_requested + ?, cancelled_by = ?"
    going = "WHERE id = ? AND process IS NOT NULL RETURNING process"
    token = database.value(f"{update} {going}", times, by, run)
    if token:
        wake_process(database.home, token)
    return token is not None


def cancellation_requests(database: Database, token: str) -> dict[int, int]:
    """How many times each of a process's runs was asked to stop."""
    query = "SELECT id, cancel_requested FROM runs WHERE process = ? AND cancel_requested"
    return {row[0]: row[1] for row in database.rows(query, token)}


def _folder(home: Path, token: str) -> Path:
    return home / "live" / token


def _clear(database: Database, token: str) -> None:
    """The folder goes first: on a full disk the writes may fail, and this makes room for them."""
    shutil.rmtree(_folder(database.home, token), ignore_errors=True)
    for row in database.rows("SELECT id FROM runs WHERE process = ?", token):
        close_run(database, row["id"], "interrupted", "Hotlap was stopped before the run ended")
    database.execute("DELETE FROM processes WHERE token = ?", token)
