"""The machine-wide folder in which all users and processes keep their tickets.

A ticket lives as long as some process holds one of its locks. The kernel drops a lock with its
last holder, so nothing depends on a process id or on a clean exit.
"""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.devices.leases.queue import LeaseTicket

FOLDER_VARIABLE = "HOTLAP_LEASES"
# Not TMPDIR, which differs from user to user.
_DEFAULT_FOLDER = "/tmp/hotlap-leases"
_LOCK = re.compile(r"lock-[0-9a-f]{16}")
# Each change is a new file, since in a sticky folder no user may replace another's file.
_TABLE = re.compile(r"ledger-([0-9]+)\.json")
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class DeviceProblem(Struct, frozen=True):
    reason: str
    since: float


class LeaseTable(Struct):
    """Other users may run other versions of Hotlap, so its field names are a format."""

    tickets: list[LeaseTicket] = []  # in the order of their arrival
    troubles: dict[str, DeviceProblem] = {}  # by the device's key


class FolderState(Struct, frozen=True):
    """Cheap to take, and different whenever the table could be."""

    number: int
    held: frozenset[str]


def new_token() -> str:
    return f"lock-{os.urandom(8).hex()}"


class LeaseFolder:
    def __init__(self, folder: Path | None = None) -> None:
        named = os.environ.get(FOLDER_VARIABLE) or _DEFAULT_FOLDER
        self.folder = folder or Path(named).expanduser().absolute()
        self.seen = FolderState(0, frozenset())  # as it was after the last edit

    def state(self) -> FolderState:
        try:
            return self._state_of(os.listdir(self.folder))
        except OSError:
            return self._state_of([])

    @contextlib.contextmanager
    def edit(self) -> Iterator[LeaseTable]:
        """The table without its dead tickets. No other process can edit until the block ends."""
        with self.locked():
            before = self._state_of(names := os.listdir(self.folder))
            old, table = self._read(before.number)
            table.tickets = [t for t in table.tickets if before.held & {t.token, t.owner}]
            self.seen = before
            yield table
            if (new := msgspec.json.encode(table)) != old:
                self._write(before.number + 1, new)
                self.seen = FolderState(before.number + 1, self.seen.held)
            self._tidy(names)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from editing."""
        try:
            folder = self._open_folder()
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                yield
            finally:
                fcntl.flock(folder, fcntl.LOCK_UN)  # A fork in another thread may have a copy.
                os.close(folder)
        except OSError as error:
            fix = f"let every user write to it, or set {FOLDER_VARIABLE} to a folder that they can"
            raise HotlapError(
                f"cannot keep leases in {self.folder}: {error.strerror}; {fix}"
            ) from None

    def lock(self, token: str) -> int:
        """A new, held lock. Only while `locked`, or it could be tidied away before it is held."""
        file = self._create(token)
        fcntl.flock(file, fcntl.LOCK_EX)
        self.seen = FolderState(self.seen.number, self.seen.held | {token})
        return file

    def _state_of(self, names: list[str]) -> FolderState:
        numbers = (int(table[1]) for name in names if (table := _TABLE.fullmatch(name)))
        held = (name for name in names if _LOCK.fullmatch(name) and self._is_held(name))
        return FolderState(max(numbers, default=0), frozenset(held))

    def _path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def _open_folder(self) -> int:
        if not os.path.isdir(self.folder):
            with contextlib.suppress(FileExistsError):
                self.folder.mkdir(parents=True)
                self.folder.chmod(0o1777)
        return os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)

    def _is_held(self, name: str) -> bool:
        try:
            file = os.open(self._path(name), _READ)
        except FileNotFoundError:
            return False
        except OSError:
            return True  # Better an idle device than one held twice.
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(file)
        return False

    def _read(self, number: int) -> tuple[bytes, LeaseTable]:
        """Only a power cut leaves a broken table, and then no ticket is alive."""
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            with open(os.open(self._path(f"ledger-{number}.json"), _READ), "rb", 0) as file:
                data = file.read()
            return data, msgspec.json.decode(data, type=LeaseTable)
        return msgspec.json.encode(LeaseTable()), LeaseTable()

    def _write(self, number: int, data: bytes) -> None:
        draft = new_token()  # One that a kill leaves behind passes for a dead lock.
        with open(self._create(draft), "wb") as file:
            file.write(data)
        os.rename(self._path(draft), self._path(f"ledger-{number}.json"))

    def _create(self, name: str) -> int:
        file = os.open(self._path(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        os.fchmod(file, 0o644)  # whatever the umask
        return file

    def _tidy(self, names: list[str]) -> None:
        for name in names:
            is_old = (table := _TABLE.fullmatch(name)) and int(table[1]) < self.seen.number
            if is_old or (_LOCK.fullmatch(name) and name not in self.seen.held):
                with contextlib.suppress(OSError):  # Another user's waits for that user.
                    os.unlink(self._path(name))
