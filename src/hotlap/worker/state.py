"""Opens the state folder, after putting right what a killed Hotlap left in it."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hotlap.config import state_home
from hotlap.source.working_tree import WorkingTree
from hotlap.store.database import Database
from hotlap.store.files.layout import dropped_folder
from hotlap.store.history import find_run
from hotlap.store.processes import clear_ended
from hotlap.store.retention import CleanupTotals, collect


@contextmanager
def open_state() -> Iterator[Database]:
    with closing(Database(state_home())) as database:
        recover(database)
        yield database


def recover(database: Database) -> None:
    if clear_ended(database):
        from hotlap.sandbox.folder import clear_abandoned

        clear_abandoned(database.home)
        remove_dropped(database.home)


def tidy(database: Database, max_bytes: int, spare: Collection[int] = ()) -> CleanupTotals:
    """Brings the state folder under its size cap."""
    done = collect(database, max_bytes, spare)
    remove_dropped(database.home)
    return done


def remove_dropped(home: Path) -> None:
    """The folders and containers of jobs that are over. Their scripts may hold secrets."""
    from hotlap.sandbox.docker.leftovers import remove_postponed
    from hotlap.sandbox.folder import JobFolder, remove_folder

    remove_postponed(home, min_age=60)
    for dropped in dropped_folder(home).glob("*"):
        remove_folder(JobFolder(dropped))


def resolve_run(database: Database, name: str) -> int:
    return find_run(database, name, current_identity() if name == "last" else "")


def current_identity() -> str:
    return WorkingTree.find(Path()).identity
