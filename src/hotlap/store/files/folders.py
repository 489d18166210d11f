"""Folders that can be fetched again: download caches, actions, interpreters, mirrors and layers.

Whoever uses one holds a shared lock on it, and it is only dropped under an exclusive one.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from hotlap.common.files import locked_folder
from hotlap.common.layer_folders import ALL_LAYERS, expiry_of
from hotlap.store.database import Database
from hotlap.store.files.layout import dropped_folder, layers_folder, name_for, size_of

# The second is for an action's commits, and leaves out the lock and the refs that lie beside them.
_PATTERNS = (
    "downloads/*",
    "actions/*/*/[0-9a-f]*",
    "pythons/[a-z]*",
    "nodes/v*",
    "large-files/*",
    "mirrors/*",
    "orphans/*",
    f"layers/{ALL_LAYERS}",
)
# A job may come to need any folder in these, so it locks them whole.
_TOOLS = ("actions", "pythons", "nodes")
_RETIRED = ".retired"


@contextlib.contextmanager
def using(folder: Path) -> Iterator[Path]:
    """Makes the folder if it is missing, and keeps it from being dropped."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                descriptor = stack.enter_context(locked_folder(folder, fcntl.LOCK_SH))
                if not os.path.samestat(os.fstat(descriptor), folder.stat()):
                    continue
            except FileNotFoundError:  # It was dropped just now.
                continue
            os.utime(descriptor)
            stack.callback(os.utime, descriptor)  # so that what was added is measured
            yield folder
            return


@contextlib.contextmanager
def using_downloads(home: Path, owner: str) -> Iterator[Path]:
    """The folder of an owner's download caches. Actions and interpreters stay meanwhile too."""
    first = home / "downloads" / name_for(owner)
    present = sorted(first.parent.glob(f"{first.name}*"))
    fresh = first.with_name(f"{first.name}-{os.urandom(4).hex()}") if present else first
    current = next((one for one in present if not (one / _RETIRED).exists()), fresh)
    with contextlib.ExitStack() as stack:
        for name in _TOOLS:
            stack.enter_context(using(home / name))
        yield stack.enter_context(using(current))


def drop_folder(database: Database, path: str) -> bool:
    """Moves it to `dropped`. False if it is in use.

    Download caches may be in use for ever, so later jobs then get new ones.
    """
    home, kind = database.home, path.partition("/")[0]
    dropped_folder(home).mkdir(exist_ok=True)
    try:
        with locked_folder(
            home / (kind if kind in _TOOLS else path), fcntl.LOCK_EX | fcntl.LOCK_NB
        ):
            (home / path).rename(dropped_folder(home) / os.urandom(8).hex())
    except BlockingIOError:
        if kind == "downloads":
            (home / path / _RETIRED).touch()
        return False
    except FileNotFoundError:
        pass
    database.execute("DELETE FROM folders WHERE path = ?", path)
    return True


def drop_expired_layers(database: Database) -> int:
    layers = layers_folder(database.home).glob(ALL_LAYERS)
    expired = (layer for layer in layers if expiry_of(layer) < time.time())
    return sum(drop_folder(database, str(layer.relative_to(database.home))) for layer in expired)


def drop_oldest_layer(database: Database) -> bool:
    """The one that was used longest ago. False if none can go."""
    paths = database.column("SELECT path FROM folders WHERE path LIKE 'layers/%' ORDER BY used")
    return any(drop_folder(database, path) for path in paths)


def measure_folders(database: Database, max_age: float) -> None:
    """A size stands for `max_age` seconds, since a download cache has too many files to count."""
    now = time.time()
    rows = database.rows("SELECT path, used, measured FROM folders")
    known = {path: (used, measured) for path, used, measured in rows}
    for folder in (one for pattern in _PATTERNS for one in database.home.glob(pattern)):
        path = str(folder.relative_to(database.home))
        used, measured = known.pop(path, (0, 0))
        with contextlib.suppress(OSError):
            changed = folder.lstat().st_mtime
            if not max_age or (changed > used and now - measured > max_age):
                values = (path, size_of(folder), changed, now)
                database.execute("INSERT OR REPLACE INTO folders VALUES (?,?,?,?)", *values)
    for path in known:
        database.execute("DELETE FROM folders WHERE path = ?", path)
