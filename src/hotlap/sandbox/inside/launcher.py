"""Forks keepers, because starting Python for each job would cost more than a short job does."""

from __future__ import annotations

import gc
import os
import signal
import socket
import sys

from . import linux, sandbox, wire
from .isolation import isolate
from .keeper import Keeper
from .wire import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Any


def main() -> None:
    """Forks one for each channel that arrives on standard input."""
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # A keeper's collections would write to, and so copy, the pages that it shares.
    while (request := wire.receive(requests))[0]:
        if os.fork() == 0:
            try:
                requests.close()
                _keep(socket.socket(fileno=request[1]), request[0][1:])
            finally:
                os._exit(0)
        os.close(request[1])
    os._exit(0)  # Hotlap is waiting, and there is nothing for Python to tidy.


def _keep(channel: socket.socket, sandbox_arguments: tuple[Any, ...]) -> None:
    try:
        if sandbox_arguments:
            _keep_in_sandboxes(channel, sandbox_arguments)
            return
        if sys.platform == "linux":
            linux.adopt_orphans()
        Keeper(channel).serve()
    except OSError as error:
        refusal = f"cannot make the sandbox ({error.filename}: {error.strerror})"
        wire.send(channel, ("ready", refusal))
    except Exception as error:  # Its text may quote a secret.
        bug = f"the job's keeper failed, which is a bug in Hotlap ({type(error).__name__})"
        wire.send(channel, ("broke", bug))


def _keep_in_sandboxes(channel: socket.socket, arguments: tuple[Any, ...]) -> None:
    """One job after another, each in a new one. A new keeper would cost twice what that does."""
    outside = isolate()
    keeper = Keeper(channel)
    while arguments:
        sandbox.enter(*arguments)
        if not keeper.serve() or not outside.come_back():
            return
        wire.send(channel, ("free",))
        arguments = wire.receive(channel)[0][1:]
