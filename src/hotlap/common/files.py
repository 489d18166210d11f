"""Small files and locks on folders, with the system's calls. File objects double the cost."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

CLOCK_TICK = 0.011  # The times of files move in steps, and so lag behind by up to this.


def link_status(path: str) -> os.stat_result | None:
    """`os.lstat`, or None where that fails. Between two steps it runs for every tracked file."""
    try:
        return os.lstat(path)
    except OSError:
        return None


def write_file(path: str | Path, data: bytes = b"", mode: int | None = None) -> None:
    """Never through a link, which a job may have put there. `mode` holds whatever the umask."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o666)
    try:
        if mode is not None:
            os.fchmod(file, mode)
        while data:
            data = data[os.write(file, data) :]
    finally:
        os.close(file)


@contextlib.contextmanager
def locked_folder(folder: Path, how: int) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield descriptor
    finally:
        os.close(descriptor)


def new_file_time(folder: Path) -> int:
    """Later than any file's so far, and no later than any to come. That clock moves in ticks."""
    (clock := folder / "clock").touch()
    before = clock.stat().st_ctime_ns
    while (now := clock.stat().st_ctime_ns) == before:
        time.sleep(0.001)
        clock.touch()
    return now
