"""Forks supervisors, because starting Python for each job would cost more than a short job does."""

from __future__ import annotations

import gc
import os
import signal
import socket
import sys

from .. import linux
from . import filesystem, messages
from .messages import TYPE_CHECKING
from .network.namespace import PrivateNetwork
from .process_supervisor import ProcessSupervisor
from .stacking import StackedSandbox

if TYPE_CHECKING:
    from typing import Any


def main() -> None:
    """Forks one for each channel that arrives on standard input."""
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # A supervisor's collections would write to, and so copy, the pages that it shares.
    clean_up: tuple[str, ...] = ()  # the command for when Hotlap is killed
    while (request := messages.receive(requests))[0]:
        if request[0][0] == "if killed":
            clean_up = request[0][1:]
            continue
        if os.fork() == 0:
            try:
                requests.close()
                _supervise(socket.socket(fileno=request[1]), request[0][1], request[0][2:])
            finally:
                os._exit(0)
        os.close(request[1])
    if clean_up:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.execv(clean_up[0], clean_up)
    os._exit(0)  # Hotlap is waiting, and there is nothing for Python to tidy.


def _supervise(
    channel: socket.socket, own_network: bool, sandbox_arguments: tuple[Any, ...]
) -> None:
    try:
        if sandbox_arguments:
            _supervise_in_sandboxes(channel, own_network, sandbox_arguments)
            return
        if sys.platform == "linux":
            linux.adopt_orphans()
        ProcessSupervisor(channel).serve()
    except OSError as error:
        refusal = f"cannot make the sandbox ({error.filename}: {error.strerror})"
        messages.send(channel, ("ready", refusal))
    except Exception as error:  # Its text may quote a secret.
        bug = f"the job's supervisor failed, which is a bug in Hotlap ({type(error).__name__})"
        messages.send(channel, ("broke", bug))


def _supervise_in_sandboxes(
    channel: socket.socket, own_network: bool, arguments: tuple[Any, ...]
) -> None:
    """One job after another, each in a new sandbox, which costs half what a new supervisor does."""
    network = PrivateNetwork(channel) if own_network else None
    _isolate()
    if network and (obstacle := network.enter()):
        messages.send(channel, ("no network", obstacle))
        return
    supervisor = ProcessSupervisor(channel)
    outer_mounts, settings = os.open("/proc/self/ns/mnt", os.O_RDONLY), _inherited_settings()
    while arguments:
        filesystem.enter(*arguments)
        stack = StackedSandbox(outer_mounts)
        has_left_sandbox = supervisor.serve(stack) and linux.join_mounts(outer_mounts)
        if not has_left_sandbox or _inherited_settings() != settings:
            return
        if network and not network.is_unused():
            return
        messages.send(channel, ("free",))
        linux.unshare(linux.NEW_IPC)
        arguments = messages.receive(channel)[0][2:]


def _inherited_settings() -> list[object]:
    """What commands inherit and a job can change, as with `prlimit --pid $PPID`.

    The root is among it because a chroot is lost on the way back.
    """
    root = os.stat("/")
    scheduling = (os.nice(0), os.sched_getaffinity(0), os.sched_getscheduler(0))
    files = map(
        _read, ("self/limits", "self/oom_score_adj", "self/cgroup", "sys/kernel/domainname")
    )
    return [root.st_dev, root.st_ino, scheduling, os.uname().nodename, *files]


def _read(name: str) -> bytes:
    try:
        with open(f"/proc/{name}", "rb", buffering=0) as file:
            return file.read(1 << 14)
    except OSError:
        return b""


def _isolate() -> None:
    """Returns in a new process, the first of its namespace."""
    user, group = os.geteuid(), os.getegid()
    # A plain user can come back only to mounts that belong to the new user namespace.
    own = linux.NEW_PIDS | linux.NEW_HOST_NAME | linux.NEW_IPC
    linux.unshare(own | (linux.NEW_USER | linux.NEW_MOUNTS if user else 0))
    if user:
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
    if os.fork():
        os._exit(0)
