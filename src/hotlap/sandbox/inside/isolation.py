"""Gives a keeper its own process ids, and a way back out of each sandbox that it enters."""

from __future__ import annotations

import os

from . import linux


class Outside:
    """How a keeper stands between its sandboxes."""

    def __init__(self) -> None:
        self._mounts = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        self._standing = _standing()

    def come_back(self) -> bool:
        """Drops the sandbox, and says whether all is as it was before."""
        return linux.join_mounts(self._mounts) and _standing() == self._standing


def _standing() -> list[object]:
    """What commands inherit and a job can change, as with `prlimit --pid $PPID`.

    The root is among it because a chroot is lost on the way back.
    """
    root = os.stat("/")
    scheduling = (os.nice(0), os.sched_getaffinity(0), os.sched_getscheduler(0))
    return [
        root.st_dev,
        root.st_ino,
        scheduling,
        *map(_read, ("limits", "oom_score_adj", "cgroup")),
    ]


def _read(name: str) -> bytes:
    try:
        with open(f"/proc/self/{name}", "rb", buffering=0) as file:
            return file.read(1 << 14)
    except OSError:
        return b""


def isolate() -> Outside:
    """Returns in a new process, the first of its namespace."""
    user, group = os.geteuid(), os.getegid()
    # A plain user can come back only to mounts that belong to the new user namespace.
    linux.unshare(linux.NEW_PIDS | (linux.NEW_USER | linux.NEW_MOUNTS if user else 0))
    if user:
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
    if os.fork():
        os._exit(0)
    return Outside()
