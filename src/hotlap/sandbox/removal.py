"""Removes folders, at once or in the background."""

import asyncio
import contextlib
import os
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hotlap.common.deadlines import DISK_WORK_SECONDS, run_within
from hotlap.common.errors import HotlapError

_GATHER_SECONDS = 0.25


class BackgroundRemover:
    """Removes folders while the next jobs run, or the verdict is shown. `close` waits for that."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor()
        self._small: list[Path] = []

    def add(self, folder: Path, *, is_small: bool) -> None:
        """Small ones go together, since starting `rm` costs as much as its work on one."""
        if not is_small:
            self._threads.submit(remove_tree, folder)
            return
        if not self._small:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.flush)
        self._small.append(folder)

    def flush(self) -> None:
        """Begins on the small ones that are waiting for more."""
        if self._small:
            self._threads.submit(remove_tree, *self._small)
            self._small = []

    def close(self) -> None:
        self.flush()
        self._threads.shutdown()


def remove_tree(*roots: Path) -> None:
    """Removes all that it can: read-only folders too, and those too deep for Python's stack."""
    _remove(roots)
    left = [root for root in roots if root.exists()]
    for root in left:
        with contextlib.suppress(RecursionError):
            _unlock_folders(root)
    _remove(left)


def _remove(roots: Sequence[Path]) -> None:
    """In a thread, shutil would take the interpreter from the running jobs for every file."""
    if not roots:
        return
    try:
        argv = ["/bin/rm", "-rf", "--", *map(str, roots)]
        with contextlib.suppress(HotlapError):  # As when it fails, the folders stay.
            run_within(DISK_WORK_SECONDS, argv, stderr=subprocess.DEVNULL, start_new_session=True)
    except OSError:
        for root in roots:
            shutil.rmtree(root, ignore_errors=True)


def _unlock_folders(root: Path) -> None:
    for parent, folders, _ in os.walk(root):
        for path in (Path(parent, name) for name in folders):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
