"""Brings the job's cache and artifact services to a container's loopback, from a mounted socket."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading

from .wrapped_job import exec_program


def main() -> None:
    """The arguments are the socket, the port, and any command to become once it is listening."""
    path, port, *command = sys.argv[1:]
    # On the host's network the port is taken: by the services themselves.
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", int(port))) as listener:
        if os.fork() == 0:
            os.setsid()
            for file in (0, 1, 2):
                os.dup2(os.open(os.devnull, os.O_RDWR), file)
            try:
                _serve(listener, path)
            finally:
                os._exit(0)
    if command:
        exec_program(command)


def _serve(listener: socket.socket, path: str) -> None:
    while True:
        near, far = listener.accept()[0], socket.socket(socket.AF_UNIX)
        far.connect(path)
        relay(near, far)


def relay(near: socket.socket, far: socket.socket) -> None:
    """Copies both ways in the background."""
    for ends in ((near, far), (far, near)):
        threading.Thread(target=_copy, args=ends, daemon=True).start()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while block := source.recv(1 << 18):
            target.sendall(block)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)
