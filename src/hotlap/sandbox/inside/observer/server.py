"""The observer's process. It stays outside the sandbox, where no step can end it."""

from __future__ import annotations

import os
import select
import socket
import sys

from ..supervisor import messages
from .fuse import ServedFolder

# In the command lines with which pip, build and uv call a project's build backend.
_BUILD_BACKENDS = (
    b"/_in_process.py\0",
    b"pip-setuptools-caller",
    b"backend.build_",
    b'getattr(backend, "',
)


def main() -> None:
    """The arguments are the folder and the id of the job's supervisor.

    On standard input it gets the device of each new mount, or else a request for what was seen.
    """
    folder, supervisor = os.fsencode(sys.argv[1]), sys.argv[2]
    channel = socket.socket(fileno=0)
    accesses: dict[bytes, int] = {}
    mounts: dict[int, ServedFolder] = {}

    def seen(path: bytes, access: int) -> None:
        accesses[path] = max(access, accesses.get(path, access))

    def is_build(pid: int) -> bool:
        try:
            with open(f"/proc/{supervisor}/root/proc/{pid}/cmdline", "rb", buffering=0) as file:
                command = file.read()
        except OSError:  # It is Hotlap, which has no id in the job.
            return False
        return any(sign in command for sign in _BUILD_BACKENDS)

    while True:
        for ready in select.select([0, *mounts], [], [])[0]:
            if ready:
                if not mounts[ready].answer():
                    del mounts[ready]
                    os.close(ready)
                continue
            message, device = messages.receive(channel)
            if not message:
                return
            if device < 0:
                messages.send(channel, (accesses,))
                accesses.clear()
            else:
                os.set_blocking(device, False)
                mounts[device] = ServedFolder(device, folder, seen, is_build)
