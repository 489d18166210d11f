"""The copy of GitHub's runner that jobs get: the user's, or one that is kept current."""

import contextlib
import fcntl
import logging
from collections.abc import Iterator
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.common.files import locked_folder
from hotlap.common.tasks import Wakeup, in_daemon_thread
from hotlap.github.runner_package import listed_packages, package_for_here
from hotlap.github.scale_sets.client import ScaleSetClient
from hotlap.worker.github_runner.releases import (
    checked_copy,
    install_release,
    remove_unused_releases,
)

_log = logging.getLogger(__name__)
_UPDATE_SECONDS = 60 * 60


class RunnerProgram:
    def __init__(self, client: ScaleSetClient, home: Path, own_copy: Path | None) -> None:
        self._client = client
        self._home = home
        self._is_own = own_copy is not None
        self._current = own_copy and checked_copy(own_copy)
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
        if self._is_own:
            return
        listed = await in_daemon_thread(listed_packages, self._client.rest, self._client.scope)
        package = package_for_here(listed)
        folder, keeping = await in_daemon_thread(install_release, self._home, package)
        self._keeping.close()
        self._current, self._keeping = folder, keeping
        await in_daemon_thread(remove_unused_releases, self._home)
