"""The releases of GitHub's runner that a machine has downloaded.

One is removed once no process holds a shared lock on its folder.
"""

import contextlib
import fcntl
import logging
import os
import re
from pathlib import Path

from hotlap.common.deadlines import DISK_WORK_SECONDS, run_within
from hotlap.common.errors import HotlapError
from hotlap.common.files import locked_folder
from hotlap.github.runner_package import RunnerPackage, download
from hotlap.sandbox.removal import remove_tree
from hotlap.worker.github_runner.ephemeral import LISTENER

_log = logging.getLogger(__name__)
_RELEASES = "github-runner"


def checked_copy(folder: Path) -> Path:
    """For one that the user has unpacked."""
    if not os.access(folder / LISTENER, os.X_OK):
        fix = "give the folder into which GitHub's runner was unpacked"
        raise HotlapError(f"{folder} has no program {LISTENER}; {fix}")
    return folder.resolve()


def install_release(home: Path, package: RunnerPackage) -> tuple[Path, contextlib.ExitStack]:
    """Gives its folder, and the lock that keeps it."""
    folder = home / _RELEASES / re.sub(r"\W", "", str(package.sha256_checksum))[:16].lower()
    folder.parent.mkdir(exist_ok=True)
    keeping = contextlib.ExitStack()
    with locked_folder(folder.parent, fcntl.LOCK_EX):
        if not folder.exists():
            _log.info("downloading %s", package.filename)
            _unpack(package, folder)
        keeping.enter_context(locked_folder(folder, fcntl.LOCK_SH))
    return folder, keeping


def remove_unused_releases(home: Path) -> None:
    """Each is renamed first, so that half of one is never taken for a whole."""
    with locked_folder(releases := home / _RELEASES, fcntl.LOCK_EX):
        remove_tree(aside := releases / "incoming")
        for folder in list(releases.iterdir()):
            with (
                contextlib.suppress(BlockingIOError),
                locked_folder(folder, fcntl.LOCK_EX | fcntl.LOCK_NB),
            ):
                remove_tree(folder.rename(aside))


def _unpack(package: RunnerPackage, folder: Path) -> None:
    remove_tree(incoming := folder.with_name("incoming"))
    (unpacked := incoming / "runner").mkdir(parents=True)
    try:
        download(package, archive := incoming / "archive")
        command = ["tar", "--no-same-owner", "-xzf", str(archive), "-C", str(unpacked)]
        done = run_within(DISK_WORK_SECONDS, command, text=True)
        if done.returncode:
            raise HotlapError(f"cannot unpack {package.filename}: {done.stderr.strip()[-300:]}")
        unpacked.rename(folder)
    finally:
        remove_tree(incoming)
