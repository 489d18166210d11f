"""The free space on the state folder's disk, and the reserve that the server keeps there."""

import contextlib
import shutil
import tempfile
import threading
from pathlib import Path

from hotlap.common.formatting import size

_USUAL_MIN_FREE = 1 << 30
_MAX_RESERVE = 16 << 20  # thousands of webhooks
_TRIAL = bytes(64 << 10)


def why_short(home: Path, min_free: int | None) -> str:
    """Why no job should start on this disk. Empty if there is room."""
    if why := why_unwritable(home):
        return why
    usage = shutil.disk_usage(home)
    wanted = min(_USUAL_MIN_FREE, usage.total // 20) if min_free is None else min_free
    if usage.free >= wanted:
        return ""
    return f"the disk of {home} has less than {size(wanted)} free"


def why_unwritable(home: Path) -> str:
    """Only a write tells of a quota, of used-up inodes, or of a disk that has become read-only."""
    try:
        with tempfile.TemporaryFile(dir=home) as trial:
            trial.write(_TRIAL)
    except OSError as error:
        return f"nothing can be written in {home}: {error.strerror}"
    return ""


class DiskReserve:
    """A file that is removed when the disk fills, so that the database can still be written."""

    def __init__(self, home: Path) -> None:
        self._file = home / "reserve"
        # Its room is not free while another thread still writes or removes the file.
        self._changing = threading.RLock()

    def take(self) -> None:
        with self._changing:
            if not self._file.exists():
                wanted = min(_MAX_RESERVE, shutil.disk_usage(self._file.parent).total // 40)
                try:
                    self._file.write_bytes(bytes(wanted))
                except OSError:
                    self.release()

    def release_if_full(self) -> None:
        if why_unwritable(self._file.parent):
            self.release()

    def release(self) -> None:
        with self._changing, contextlib.suppress(OSError):
            self._file.unlink()
