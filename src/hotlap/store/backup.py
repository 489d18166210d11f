"""Copies the state folder into one zip file while Hotlap runs, and brings such a copy back."""

import contextlib
import fcntl
import math
import os
import shutil
import sqlite3
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.store.database import DATABASE_FILE, Database
from hotlap.store.last_run import last_remembered
from hotlap.store.numbering import continue_after, last_recorded
from hotlap.store.processes import has_ended
from hotlap.store.recorder import close_run
from hotlap.store.verification import database_damage

_MANIFEST = "hotlap-backup.json"
_KEY = "secrets.key"
_REPLACED = (
    DATABASE_FILE,
    f"{DATABASE_FILE}-wal",
    f"{DATABASE_FILE}-shm",
    "runs",
    "mirrors",
    "caches",
)
_LEAST_SKIPPED = 1000


class BackupManifest(Struct, frozen=True):
    made: float
    runs: int
    has_key: bool


class Restored(Struct, frozen=True):
    backup: BackupManifest
    next_run: int
    interrupted: list[int]  # the runs that were going when the backup was made
    replaced: str  # the folder that has what was there before, if anything was


def back_up(database: Database, target: Path) -> BackupManifest:
    """The file appears whole or not at all. Caches, saved jobs and downloads are left out."""
    home = database.home
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".hotlap-backup-") as scratch:
        copy, partial = Path(scratch, DATABASE_FILE), Path(scratch, "backup.zip")
        database.copy_to(copy)
        with contextlib.closing(sqlite3.connect(copy)) as copied:
            copied.executescript("DELETE FROM caches; DELETE FROM remains; DELETE FROM folders")
            runs = [row[0] for row in copied.execute("SELECT id FROM runs")]
        manifest = BackupManifest(time.time(), len(runs), (home / _KEY).exists())
        partial.touch(0o600)
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
                archive.writestr(_MANIFEST, msgspec.json.encode(manifest))
                archive.write(copy, DATABASE_FILE, zipfile.ZIP_DEFLATED, 1)
                for folder in (*(home / "runs" / str(run) for run in runs), home / _KEY):
                    _add(archive, home, folder)
                for mirror in home.glob("mirrors/*.git"):
                    _add_mirror(archive, home, mirror)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    return manifest


def restore(home: Path, source: Path, next_run: int | None = None) -> Restored:
    """Nothing changes until the whole backup has been unpacked and checked."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _alone(home), tempfile.TemporaryDirectory(dir=home, prefix="restoring-") as scratch:
        staged = Path(scratch)
        manifest = _unpack(source, staged)
        with contextlib.closing(Database(staged)) as database:
            database.execute("PRAGMA journal_mode=WAL")  # A copy has lost that.
            if damage := database_damage(database):
                raise HotlapError(f"the database in {source} is damaged: {damage}")
            last = last_remembered(home)
            if next_run:
                last = max(last, next_run - 1)
            elif last < last_recorded(database):
                # The folder is lost too. No server starts a run a second for long.
                skipped = max(_LEAST_SKIPPED, math.ceil(time.time() - manifest.made))
                last = last_recorded(database) + skipped
            continue_after(database, last)
            interrupted, following = _end_unfinished(database), last_recorded(database) + 1
        replaced = _swap(home, staged)
    return Restored(manifest, following, interrupted, replaced)


def _add(archive: zipfile.ZipFile, home: Path, path: Path) -> None:
    """What is dropped meanwhile is left out."""
    if path.name.startswith(("remains-", "checkpoint-")) and path.parent.parent.name == "runs":
        return
    with contextlib.suppress(FileNotFoundError):
        name = str(path.relative_to(home))
        if path.is_dir():
            archive.mkdir(name)
            for child in sorted(path.iterdir()):
                _add(archive, home, child)
        elif path.is_file():
            with path.open("rb") as data, archive.open(name, "w", force_zip64=True) as entry:
                shutil.copyfileobj(data, entry)


def _add_mirror(archive: zipfile.ZipFile, home: Path, mirror: Path) -> None:
    """Objects go last, so that a fetch meanwhile leaves no ref without its commit."""
    for child in sorted(mirror.glob("*"), key=lambda one: one.name == "objects"):
        _add(archive, home, child)


@contextlib.contextmanager
def _alone(home: Path) -> Iterator[None]:
    with (home / "server.lock").open("w") as lock, contextlib.suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if all(has_ended(home, one.name) for one in home.glob("live/*")):
            yield
            return
    raise HotlapError(f"Hotlap is running in {home}; stop it, or restore to another HOTLAP_HOME")


def _unpack(source: Path, folder: Path) -> BackupManifest:
    try:
        with zipfile.ZipFile(source) as archive:
            manifest = msgspec.json.decode(archive.read(_MANIFEST), type=BackupManifest)
            archive.getinfo(DATABASE_FILE)
            archive.extractall(folder, [one for one in archive.namelist() if one != _MANIFEST])
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, msgspec.DecodeError) as error:
        raise HotlapError(f"{source} is no whole backup of Hotlap's: {error}") from None
    if manifest.has_key:
        (folder / _KEY).chmod(0o600)
    return manifest


def _end_unfinished(database: Database) -> list[int]:
    """They have most likely ended since, so none may deploy or report a second time."""
    runs: list[int] = database.column("SELECT id FROM runs WHERE process IS NOT NULL")
    with database.transaction():
        for run in runs:
            close_run(database, run, "interrupted", "it was going when the backup was made")
        lost = "UPDATE attempts SET outcome = 'lost', finished = ? WHERE outcome IS NULL"
        database.execute(lost, time.time())
        database.execute("UPDATE statuses SET changed = NULL")
        unfinished = "state IN ('waiting', 'running')"
        database.execute(f"UPDATE status_results SET state = 'interrupted' WHERE {unfinished}")
        for table in ("queue", "journal", "tickets", "processes", "workers", "sessions"):
            database.execute(f"DELETE FROM {table}")
    return runs


def _swap(home: Path, staged: Path) -> str:
    """The database comes last, so a folder that is left half-way has none that fits it badly."""
    arriving = sorted(staged.iterdir(), key=lambda one: one.name == DATABASE_FILE)
    names = dict.fromkeys([*_REPLACED, *(one.name for one in arriving)])
    leaving = [home / name for name in names if (home / name).exists()]
    replaced = home / f"replaced-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    for path in leaving:
        replaced.mkdir(exist_ok=True)
        path.rename(replaced / path.name)
    for path in arriving:
        path.rename(home / path.name)
    return str(replaced) if leaving else ""
