"""What `hotlap runner` has made on GitHub, kept so that it is removed even after a kill."""

import contextlib
import fcntl
import hashlib
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, structs

from hotlap.common.errors import HotlapError
from hotlap.store.connections import errors_reported_as
from hotlap.store.database import Database, DatabaseError


class Registration(Struct, frozen=True):
    kind: Literal["runner", "session", "scale set"]
    scale_set: int
    name: str  # a session's id


class Registrations:
    """Those of one owner, which is an address on GitHub with this machine's name there."""

    def __init__(self, database: Database, owner: str) -> None:
        self._database = database
        self._owner = owner

    def all(self) -> list[Registration]:
        query = "SELECT * FROM registrations WHERE owner = ?"
        return self._database.records(Registration, query, self._owner)

    def add(self, one: Registration) -> None:
        insert = "INSERT OR IGNORE INTO registrations VALUES (?,?,?,?)"
        with errors_reported_as("cannot write to the history"):
            self._database.execute(insert, self._owner, *structs.astuple(one))

    def forget(self, one: Registration) -> None:
        delete = "DELETE FROM registrations WHERE (owner, kind, scale_set, name) = (?,?,?,?)"
        with contextlib.suppress(DatabaseError):  # Removing it again will do no harm.
            self._database.execute(delete, self._owner, *structs.astuple(one))

    @contextlib.contextmanager
    def claimed(self, *, briefly: bool = False) -> Iterator[None]:
        """One process has them at a time. A brief claim is waited for, and any other is not."""
        (folder := self._database.home / "registrations").mkdir(exist_ok=True)
        name = folder / hashlib.sha256(self._owner.encode()).hexdigest()[:16]
        with open(f"{name}.wait", "w") as waited_for, open(f"{name}.lock", "w") as lock:
            fcntl.flock(waited_for, fcntl.LOCK_EX)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                taken = f"`hotlap runner` is running already for {self._owner}"
                raise HotlapError(f"{taken}; stop it, or give another --name") from None
            if not briefly:
                waited_for.close()
            yield
