"""Opens what every command that runs jobs needs. It loads little, so it can start early."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from msgspec import Struct

from hotlap.config import state_home
from hotlap.sandbox.launcher import Launcher, SandboxProbe
from hotlap.sandbox.removal import BackgroundRemover
from hotlap.store.database import Database
from hotlap.store.processes import ProcessLock, hold_process_lock
from hotlap.worker.state import open_state, remove_dropped


class Runtime(Struct):
    launcher: Launcher
    database: Database
    process: ProcessLock
    remover: BackgroundRemover
    probe: SandboxProbe | None = None

    def try_sandbox(self, isolation: str) -> None:
        """The trial goes on beside other work."""
        if isolation != "none" and not self.probe:
            self.probe = SandboxProbe(self.launcher, self.process.folder)


@contextmanager
def open_runtime() -> Iterator[Runtime]:
    """Closing it waits for the jobs' folders to be removed, so show the verdict before that."""
    # The launcher comes first, so that it starts up beside all that follows.
    with (
        closing(Launcher(reuses=True)) as launcher,
        _open_remover() as remover,
        open_state() as database,
        hold_process_lock(database) as process,
    ):
        yield Runtime(launcher, database, process, remover)


@contextmanager
def _open_remover() -> Iterator[BackgroundRemover]:
    """At the end, what `rm` could not remove and what killed commands left goes too."""
    with closing(BackgroundRemover()) as remover:
        yield remover
    remove_dropped(state_home())
