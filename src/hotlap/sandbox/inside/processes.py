"""Finds, signals and kills trees of processes, for a job's supervisor and for all of Hotlap."""

from __future__ import annotations

import contextlib
import os
import signal
import time

TYPE_CHECKING = False  # The supervisor starts sooner without these.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

_MAX_SCANS = 100
_SECONDS_TO_STOP = 1  # A process that is stuck in a GPU driver never does.


def parents() -> dict[int, int]:
    """Each live process's parent."""
    if not os.path.exists("/proc/self/stat"):
        with os.popen("ps -axo pid=,ppid=") as listing:
            return {int(pid): int(parent) for pid, parent in map(str.split, listing)}
    table = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError):
            state, parent, *_, threads, _ = _stat(f"/proc/{name}").split(b" ", 18)
            if state != b"Z" or int(threads) > 1:  # The state is only the first thread's.
                table[int(name)] = int(parent)
    return table


def with_descendants(roots: Iterable[int], table: dict[int, int]) -> set[int]:
    found = set(roots)
    while more := {pid for pid, parent in table.items() if parent in found} - found:
        found |= more
    return found


def signal_sessions(sessions: set[int], number: int) -> None:
    """Signals the sessions' processes and their descendants, whose sessions join the set."""
    table = parents()
    members = with_descendants((pid for pid in table if _ask(os.getsid, pid) in sessions), table)
    sessions.update(filter(None, (_ask(os.getsid, pid) for pid in members)))
    for pid in members:
        _signal(pid, number)


def kill_trees(find_roots: Callable[[dict[int, int]], Iterable[int]]) -> set[int]:
    """Kills the processes chosen from `parents()`, and their descendants in any group or session.

    All are stopped before any is killed, so that none forks unseen, and no parent's death hides
    its children. Gives those that were killed, which may take a moment to end.
    """
    stopped: list[int] = []
    try:
        for _ in range(_MAX_SCANS):
            table = parents()
            found = with_descendants([*find_roots(table), *stopped], table)
            new = sorted(found - {os.getpid(), *stopped})
            before = len(stopped)
            stopped.extend(pid for pid in new if _signal(pid, signal.SIGSTOP))
            if len(stopped) == before:
                break
            _wait_until_stopped(stopped[before:])
    finally:
        # The youngest first, as the kernel wakes a stopped group whose parent dies.
        killed = {pid for pid in reversed(stopped) if _signal(pid, signal.SIGKILL)}
    return killed


def kill_group(group: int) -> None:
    """Kills a process group, and the descendants that have left it, as torchrun's workers do."""
    try:
        os.killpg(group, 0)
    except OSError:  # Most groups are empty by now, and are spared the scan.
        return
    kill_trees(lambda table: [pid for pid in table if _ask(os.getpgid, pid) == group])
    with contextlib.suppress(OSError):  # It also reaches those that /proc does not show.
        os.killpg(group, signal.SIGKILL)


def _wait_until_stopped(pids: list[int]) -> None:
    """A fork that has begun goes on after the signal is sent."""
    deadline = time.monotonic() + _SECONDS_TO_STOP
    for pid in pids:
        with contextlib.suppress(OSError):  # It has ended, or there is no /proc.
            for thread in os.listdir(f"/proc/{pid}/task"):
                while _is_running(f"/proc/{pid}/task/{thread}") and time.monotonic() < deadline:
                    time.sleep(0.001)


def _is_running(folder: str) -> bool:
    try:
        return _stat(folder)[:1] not in b"TtZX"
    except OSError:
        return False


def _stat(folder: str) -> bytes:
    """The fields that follow the name."""
    with open(f"{folder}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2]


def _signal(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:  # It has ended, or it belongs to root.
        return False
    return True


def _ask(question: Callable[[int], int], pid: int) -> int:
    """0 for a process that has ended."""
    try:
        return question(pid)
    except OSError:
        return 0
