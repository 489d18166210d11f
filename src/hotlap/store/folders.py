"""The kept folders that count towards the size cap: downloads, fetched actions and Pythons."""

import contextlib
import hashlib
import os
import time
from pathlib import Path

from hotlap.store.database import Database

# The middle one is for commits, and leaves out the lock and the refs that lie beside them.
_PATTERNS = ("downloads/*", "actions/*/*/[0-9a-f]*", "pythons/[a-z]*")
_MEASURE_EVERY = 60 * 60  # A download cache has too many files to count after every run.


def use_downloads(home: Path, owner: str) -> Path:
    """The folder of an owner's download caches, marked as just used for the size cap."""
    folder = home / "downloads" / hashlib.sha256(owner.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    return folder


def measure_folders(database: Database, *, every: bool) -> None:
    now = time.time()
    rows = database.rows("SELECT path, used, measured FROM folders")
    known = {path: (used, measured) for path, used, measured in rows}
    for folder in (found for pattern in _PATTERNS for found in database.home.glob(pattern)):
        path = str(folder.relative_to(database.home))
        used, measured = known.pop(path, (0, 0))
        with contextlib.suppress(OSError):
            changed = folder.lstat().st_mtime
            if every or (changed > used and now - measured > _MEASURE_EVERY):
                values = (path, size_of(folder), changed, now)
                database.execute("INSERT OR REPLACE INTO folders VALUES (?,?,?,?)", *values)
    for path in known:
        database.execute("DELETE FROM folders WHERE path = ?", path)


def size_of(folder: Path) -> int:
    """A loop, since a job's tree may be deeper than Python's stack."""
    size, waiting = 0, [str(folder)]
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                else:
                    size += entry.stat(follow_symlinks=False).st_size
    return size
