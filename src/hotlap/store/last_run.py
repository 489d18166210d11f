"""The newest run's id, in a file that outlasts the database."""

import contextlib
import os
from pathlib import Path

_FILE = "last-run"


def remember_run(home: Path, run: int) -> None:
    """In place and at one width, so that neither a crash nor a full disk can empty the file."""
    file = os.open(home / _FILE, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        os.write(file, b"%19d\n" % run)
    finally:
        os.close(file)


def last_remembered(home: Path) -> int:
    with contextlib.suppress(OSError, ValueError):
        return int((home / _FILE).read_bytes())
    return max((int(one.name) for one in home.glob("runs/*") if one.name.isdecimal()), default=0)
