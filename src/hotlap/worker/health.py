"""Tells whether a server's or worker's machine is fit to run jobs."""

import contextlib
import logging
import os
import time
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import in_daemon_thread
from hotlap.sandbox.host_environment import host_environment
from hotlap.sandbox.launcher import Launcher, SandboxProbe
from hotlap.source.git import git
from hotlap.store.space import why_short
from hotlap.worker.machine import MachineOptions

_log = logging.getLogger(__name__)
_TRIAL_SECONDS = 5


class MachineHealth:
    def __init__(self, options: MachineOptions, scratch: Path) -> None:
        self.trouble = ""
        self._options = options
        self._scratch = scratch
        self._failed_trial = ""
        self._tried = 0.0

    async def check(self, *, thoroughly: bool = False) -> str:
        """Why it is unwell. Git and the sandbox are tried only if asked, or until they work."""
        settings = self._options.settings
        if thoroughly or (self._failed_trial and time.monotonic() - self._tried > _TRIAL_SECONDS):
            self._failed_trial = await in_daemon_thread(self._try_tools)
            self._tried = time.monotonic()
        shortage = await in_daemon_thread(why_short, settings.home, settings.min_free_space)
        if (trouble := shortage or self._failed_trial) != self.trouble:
            _log.warning(
                "%s", f"taking no job, since {trouble}" if trouble else "taking jobs again"
            )
            self.trouble = trouble
        return trouble

    def _try_tools(self) -> str:
        try:
            git(self._scratch, "version")
            if self._options.is_sandboxed:
                with contextlib.closing(Launcher(host_environment(os.environ))) as launcher:
                    if obstacle := SandboxProbe(launcher, self._scratch).obstacle:
                        return f"no sandbox can be made: {obstacle}"
        except (HotlapError, OSError) as error:
            return str(error)
        return ""
