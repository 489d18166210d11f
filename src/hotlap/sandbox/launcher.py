"""Starts process supervisors, and finds out with one whether this machine can make a sandbox."""

import contextlib
import socket
import subprocess
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from hotlap.common.errors import HotlapError
from hotlap.sandbox.inside.supervisor import messages
from hotlap.sandbox.target import inside_arguments, own_python


class Launcher:
    """The client of `inside/supervisor/launcher.py`. One serves all the jobs of a machine."""

    def __init__(self, env: Mapping[str, str] | None = None, *, reuses: bool = False) -> None:
        """A job that runs as root can read its supervisor's environment, which is this one.

        It can read the supervisor's memory too, so `reuses` is for jobs that trust each other.
        """
        self._reuses = reuses
        self._free: list[socket.socket] = []  # the channels of supervisors that have left a sandbox
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [own_python(), *inside_arguments("supervisor.launcher")],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=env,
                start_new_session=True,  # Ctrl-C is for Hotlap, which passes it on in its own way.
            )

    def start_supervisor(self, *sandbox_arguments: Any) -> socket.socket:
        """The channel to one that is getting ready."""
        request = ("supervise", *sandbox_arguments)
        while sandbox_arguments and self._free:
            channel = self._free.pop()
            with contextlib.suppress(OSError):
                messages.send(channel, request)
                return channel
            channel.close()
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                messages.send(self._channel, request, theirs.fileno())
            except OSError:
                ours.close()
                raise HotlapError("Hotlap's process launcher was killed; run again") from None
        return ours

    def release(self, channel: socket.socket) -> None:
        """The supervisor has said that it is free."""
        if self._reuses:
            self._free.append(channel)
        else:
            channel.close()

    def close(self) -> None:
        for channel in (*self._free, self._channel):
            channel.close()
        self._process.wait()


class SandboxProbe:
    def __init__(self, launcher: Launcher, scratch: Path) -> None:
        """Begins the trial, which goes on beside other work, and writes nothing to `scratch`."""
        self._launcher = launcher
        self._channel = None
        if sys.platform == "linux":
            mounts = [("require_copy", "/hotlap-probe", "")]
            self._channel = launcher.start_supervisor(str(scratch), mounts, [], {}, True)
            with contextlib.suppress(OSError):  # It has refused already.
                messages.send(self._channel, ("end",))

    @cached_property
    def obstacle(self) -> str | None:
        if self._channel is None:
            return "it needs Linux"
        answer = messages.receive(self._channel)[0]
        if messages.receive(self._channel)[0] == ("free",):
            self._launcher.release(self._channel)
        else:
            self._channel.close()
        if not answer:
            return "its first process could not start"
        return str(answer[1]) if answer[1:] else None
