"""What every command that runs jobs stands on."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from hotlap.sandbox.launcher import Launcher
from hotlap.store.database import Database
from hotlap.store.presence import Presence, present
from hotlap.worker.state import open_state


@contextmanager
def footing() -> Iterator[tuple[Launcher, Database, Presence]]:
    # The launcher comes first, so that it starts up beside all that follows.
    with (
        closing(Launcher(reuses=True)) as launcher,
        open_state() as database,
        present(database) as presence,
    ):
        yield launcher, database, presence
