"""Opens what every command that runs jobs needs: the launcher, the state folder and its lock."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from hotlap.sandbox.launcher import Launcher
from hotlap.store.database import Database
from hotlap.store.processes import ProcessLock, hold_process_lock
from hotlap.worker.state import open_state


@contextmanager
def open_runtime() -> Iterator[tuple[Launcher, Database, ProcessLock]]:
    # The launcher comes first, so that it starts up beside all that follows.
    with (
        closing(Launcher(reuses=True)) as launcher,
        open_state() as database,
        hold_process_lock(database) as process,
    ):
        yield launcher, database, process
