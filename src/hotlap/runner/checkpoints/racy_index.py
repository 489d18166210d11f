"""Spares git reading a fresh checkout again, which would hide the steps' own reads of it.

Git trusts no file that is from the same second as its index, since it may have changed unnoticed
within that second. Once that is known not to be so, the index can be given a later time.
"""

import contextlib
import os
import time
from pathlib import Path

from hotlap.common.files import new_file_time

_SECOND = 10**9


class RacyIndex:
    """One that actions/checkout has just written."""

    def __init__(self, path: Path, written: int) -> None:
        self._path = path
        self._written = written

    def later_time(self, scratch: Path) -> int:
        """The file system's present time, or 0 while the index's second lasts."""
        next_second = (self._written // _SECOND + 1) * _SECOND
        now = new_file_time(scratch) if time.time_ns() >= next_second else 0
        return now if now >= next_second else 0

    def confirm(self, unchanged_until: int) -> None:
        """No tracked file was written before that time. If git has run since, it knows best.

        On a file system that keeps whole seconds, Hotlap can tell no more than git.
        """
        with contextlib.suppress(OSError):
            if self._written % _SECOND and self._path.lstat().st_mtime_ns == self._written:
                os.utime(self._path, ns=(unchanged_until, unchanged_until), follow_symlinks=False)
