"""Finds out whether this machine can make a sandbox, by trying."""

import contextlib
import sys
from functools import cached_property
from pathlib import Path

from hotlap.sandbox.inside import wire
from hotlap.sandbox.launcher import Launcher


class SandboxProbe:
    def __init__(self, launcher: Launcher, scratch: Path) -> None:
        """Begins the trial, which goes on beside other work, and writes nothing to `scratch`."""
        self._launcher = launcher
        self._channel = None
        if sys.platform == "linux":
            mounts = [("require_copy", "/hotlap-probe", "")]
            self._channel = launcher.keeper(str(scratch), mounts, [], {}, True)
            with contextlib.suppress(OSError):  # It has refused already.
                wire.send(self._channel, ("end",))

    @cached_property
    def obstacle(self) -> str | None:
        if self._channel is None:
            return "it needs Linux"
        answer = wire.receive(self._channel)[0]
        if wire.receive(self._channel)[0] == ("free",):
            self._launcher.take_back(self._channel)
        else:
            self._channel.close()
        if not answer:
            return "its first process could not start"
        return str(answer[1]) if answer[1:] else None
