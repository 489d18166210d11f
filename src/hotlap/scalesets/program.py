"""The copy of GitHub's runner that jobs get: the user's, or one that is kept current."""

import contextlib
import fcntl
import logging
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.common.files import locked_folder
from hotlap.common.tasks import Wakeup, in_daemon_thread
from hotlap.github.runner_package import RunnerPackage, current_package, download
from hotlap.github.scale_sets.client import ScaleSetClient
from hotlap.sandbox.removal import remove_tree
from hotlap.worker.github_runner.ephemeral import LISTENER

_log = logging.getLogger(__name__)
_UPDATE_SECONDS = 60 * 60


class RunnerProgram:
    """A release is removed once no process holds a shared lock on its folder."""

    def __init__(self, client: ScaleSetClient, home: Path, own_copy: Path | None) -> None:
        if own_copy and not os.access(own_copy / LISTENER, os.X_OK):
            fix = "give the folder into which GitHub's runner was unpacked"
            raise HotlapError(f"{own_copy} has no program {LISTENER}; {fix}")
        self._client = client
        self._releases = None if own_copy else home / "github-runner"
        self._current = own_copy and own_copy.resolve()
        self._keeping = contextlib.ExitStack()
        self._should_look = Wakeup()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[Path]:
        assert self._current, "`update` comes first"
        with locked_folder(folder := self._current, fcntl.LOCK_SH):
            yield folder

    def look_for_update(self) -> None:
        self._should_look.set()

    async def keep_current(self) -> None:
        while True:
            await self._should_look.wait(_UPDATE_SECONDS)
            try:
                await self.update()
            except (HotlapError, OSError) as error:
                _log.warning("cannot update GitHub's runner, so the present one stays: %s", error)

    async def update(self) -> None:
        if not self._releases:
            return
        package = await in_daemon_thread(current_package, self._client.rest, self._client.scope)
        folder = self._releases / re.sub(r"\W", "", str(package.sha256_checksum))[:16].lower()
        keeping = await in_daemon_thread(_install, package, folder)
        self._keeping.close()
        self._current, self._keeping = folder, keeping
        await in_daemon_thread(_remove_unused, self._releases)


def _install(package: RunnerPackage, folder: Path) -> contextlib.ExitStack:
    """Gives the lock that keeps it."""
    folder.parent.mkdir(exist_ok=True)
    keeping = contextlib.ExitStack()
    with locked_folder(folder.parent, fcntl.LOCK_EX):
        if not folder.exists():
            _log.info("downloading %s", package.filename)
            _unpack(package, folder)
        keeping.enter_context(locked_folder(folder, fcntl.LOCK_SH))
    return keeping


def _unpack(package: RunnerPackage, folder: Path) -> None:
    remove_tree(incoming := folder.with_name("incoming"))
    (unpacked := incoming / "runner").mkdir(parents=True)
    try:
        download(package, archive := incoming / "archive")
        command = ["tar", "--no-same-owner", "-xzf", str(archive), "-C", str(unpacked)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise HotlapError(f"cannot unpack {package.filename}: {done.stderr.strip()[-300:]}")
        unpacked.rename(folder)
    finally:
        remove_tree(incoming)


def _remove_unused(releases: Path) -> None:
    """Each is renamed first, so that half of one is never taken for a whole."""
    with locked_folder(releases, fcntl.LOCK_EX):
        remove_tree(aside := releases / "incoming")
        for folder in list(releases.iterdir()):
            with (
                contextlib.suppress(BlockingIOError),
                locked_folder(folder, fcntl.LOCK_EX | fcntl.LOCK_NB),
            ):
                remove_tree(folder.rename(aside))
