"""Finds and signals the processes that came from a step."""

from __future__ import annotations

import contextlib
import os


def parents() -> dict[int, int]:
    """Each live process's parent."""
    if not os.path.exists("/proc/self/stat"):
        with os.popen("ps -axo pid=,ppid=") as listing:
            return {int(pid): int(parent) for pid, parent in map(str.split, listing)}
    table = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:
            state, parent, _ = stat.read().rpartition(b") ")[2].split(b" ", 2)
            if state != b"Z":
                table[int(name)] = int(parent)
    return table


def with_descendants(roots: set[int], table: dict[int, int]) -> set[int]:
    found = set(roots)
    while more := {pid for pid, parent in table.items() if parent in found} - found:
        found |= more
    return found


def signal_sessions(sessions: set[int], number: int) -> None:
    """Signals the sessions' processes and their descendants, whose sessions join the set."""
    table = parents()
    members = with_descendants({pid for pid in table if _session(pid) in sessions}, table)
    sessions.update(filter(None, map(_session, members)))
    for pid in members:
        signal_process(pid, number)


def signal_process(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:  # It has ended, or it belongs to root.
        return False
    return True


def _session(pid: int) -> int:
    try:
        return os.getsid(pid)
    except OSError:
        return 0
