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

NO_SUPERVISOR = "the job's supervisor process could not start"


class Launcher:
    """The client of `inside/supervisor/launcher.py`. One serves all the jobs of a machine."""

    def __init__(self, env: Mapping[str, str] | None = None, *, reuses: bool = False) -> None:
        """A job that runs as root can read its supervisor's environment, which is this one.

        It can read the supervisor's memory too, so `reuses` is for jobs that trust each other.
        """
        self._reuses = reuses
        # The channels of supervisors that have left a sandbox, by whether they have a network.
        self._free: dict[bool, list[socket.socket]] = {False: [], True: []}
        self.network_obstacle = ""  # why jobs cannot have networks of their own, once that is known
        self.has_told_of_network = False
        self._env = env
        self._clean_up: tuple[str, ...] = ()
        self._start()

    def _start(self) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [own_python(), *inside_arguments("supervisor.launcher")],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=self._env,
                start_new_session=True,  # Ctrl-C is for Hotlap, which passes it on in its own way.
            )

    def start_supervisor(self, *sandbox_arguments: Any, own_network: bool = False) -> socket.socket:
        """The channel to one that is getting ready."""
        request = ("supervise", own_network, *sandbox_arguments)
        while sandbox_arguments and self._free[own_network]:
            channel = self._free[own_network].pop()
            with contextlib.suppress(OSError):
                messages.send(channel, request)
                return channel
            channel.close()
        if self._process.poll() is not None:  # It was killed, and a server must go on.
            self._channel.close()
            self._start()
            self.run_if_killed(*self._clean_up)
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                messages.send(self._channel, request, theirs.fileno())
            except OSError:
                ours.close()
                raise HotlapError(NO_SUPERVISOR) from None
        return ours

    def run_if_killed(self, *argv: str) -> None:
        """The command is run if this process ends without closing the launcher."""
        self._clean_up = argv
        with contextlib.suppress(OSError):
            messages.send(self._channel, ("if killed", *argv))

    def release(self, channel: socket.socket, own_network: bool) -> None:
        """The supervisor has said that it is free."""
        if self._reuses:
            self._free[own_network].append(channel)
        else:
            channel.close()

    def close(self) -> None:
        if self._clean_up:
            self.run_if_killed()
        for channel in (*self._free[False], *self._free[True], self._channel):
            channel.close()
        self._process.wait()


class SandboxProbe:
    def __init__(self, launcher: Launcher, scratch: Path) -> None:
        """Begins the trial, which goes on beside other work, and writes nothing to `scratch`."""
        self._launcher = launcher
        self._scratch = scratch
        self._channel = self._begin(own_network=True) if sys.platform == "linux" else None

    @cached_property
    def obstacle(self) -> str | None:
        if self._channel is None:
            return "it needs Linux"
        answer = self._finish(self._channel, own_network=True)
        if answer[:1] == ("no network",):
            self._launcher.network_obstacle = answer[1]
            answer = self._finish(self._begin(own_network=False), own_network=False)
        if not answer:
            return "its first process could not start"
        return str(answer[1]) if answer[1:] else None

    def _begin(self, *, own_network: bool) -> socket.socket:
        arguments: Any = (str(self._scratch), [("require_copy", "/hotlap-probe", "")], [], {}, True)
        channel = self._launcher.start_supervisor(*arguments, own_network=own_network)
        with contextlib.suppress(OSError):  # It has refused already.
            messages.send(channel, ("end",))
        return channel

    def _finish(self, channel: socket.socket, *, own_network: bool) -> tuple[Any, ...]:
        answer = messages.receive(channel)[0]
        if messages.receive(channel)[0] == ("free",):
            self._launcher.release(channel, own_network)
        else:
            channel.close()
        return answer
