"""Gives a keeper its own process ids, and a way back out of each sandbox that it enters."""

from __future__ import annotations

import os

from . import linux


class Outside:
    """The view of the machine that a keeper has between its sandboxes."""

    def __init__(self) -> None:
        self._mounts = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        self._root = os.stat("/")

    def come_back(self) -> bool:
        """Drops the sandbox. It fails in a chroot, since that is no part of a namespace."""
        return linux.join_mounts(self._mounts) and os.path.samestat(os.stat("/"), self._root)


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
