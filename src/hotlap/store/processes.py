"""How Hotlap processes find each other. Life is a held lock, never a process id."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from hotlap.store.database import Database
from hotlap.store.recorder import close_run


class ProcessLock:
    """This process, as the others see it."""

    def __init__(self, token: str, folder: Path, bell: int) -> None:
        self.token = token
        self.folder = folder  # scratch space, cleared away when the process ends in any way
        self.bell = bell  # readable when another process has changed something of ours


@contextlib.contextmanager
def hold_process_lock(database: Database) -> Iterator[ProcessLock]:
    token = os.urandom(8).hex()
    folder = _folder(database.home, token)
    folder.mkdir(parents=True)
    os.mkfifo(folder / "bell")
    with (folder / "lock").open("w") as lock, open(folder / "bell", "r+b", buffering=0) as bell:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.set_blocking(bell.fileno(), False)
        database.execute("INSERT INTO processes VALUES (?)", token)
        try:
            yield ProcessLock(token, folder, bell.fileno())
        finally:
            _clear(database, token)


def wake_process(home: Path, token: str) -> None:
    # A bell that is gone has nobody to wake, and one that is full has been rung enough.
    with contextlib.suppress(OSError):
        bell = os.open(_folder(home, token) / "bell", os.O_WRONLY | os.O_NONBLOCK)
        with open(bell, "wb", buffering=0) as file:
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
    tokens = [row["token"] for row in database.rows("SELECT token FROM processes")]
    ended = [token for token in tokens if has_ended(database.home, token)]
    for token in ended:
        _clear(database, token)
    return bool(ended)


def request_cancellation(database: Database, run: int, times: int = 1) -> bool:
    """False if the run is over already. A run that is asked twice is killed."""
    update = (
        "UPDATE runs SET cancel_requested = cancel_requested + ? WHERE id = ? RETURNING process"
    )
    token = database.value(update, times, run)
    if token:
        wake_process(database.home, token)
    return token is not None


def cancellation_requests(database: Database, presence: ProcessLock) -> dict[int, int]:
    """How many times each of this process's runs was asked to stop."""
    query = "SELECT id, cancel_requested FROM runs WHERE process = ? AND cancel_requested"
    return {row[0]: row[1] for row in database.rows(query, presence.token)}


def _folder(home: Path, token: str) -> Path:
    return home / "live" / token


def _clear(database: Database, token: str) -> None:
    for row in database.rows("SELECT id FROM runs WHERE process = ?", token):
        close_run(database, row["id"], "interrupted", "Hotlap was stopped before the run ended")
    shutil.rmtree(_folder(database.home, token), ignore_errors=True)
    database.execute("DELETE FROM processes WHERE token = ?", token)
