"""Shares folders of the machine with a sandbox that is running already. It is run outside it."""

from __future__ import annotations

import os
import sys

from . import linux


def main() -> None:
    """The arguments are the supervisor's id, and pairs of a path in the sandbox and its source.

    A folder whose source is empty is hidden.
    """
    pid, *paths = sys.argv[1:]
    try:
        _share(int(pid), dict(zip(paths[::2], paths[1::2])))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")


def _share(pid: int, sources: dict[str, str]) -> None:
    sandbox = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    if os.geteuid():  # A plain user may mount only in what the job's user namespace owns.
        linux.join_user(os.open(f"/proc/{pid}/ns/user", os.O_RDONLY))
        linux.unshare(linux.NEW_MOUNTS)
    mounts = {path: linux.detached_mount(source) for path, source in sources.items() if source}
    if not linux.join_mounts(sandbox):
        linux.check(-1, "joining a job's mounts")
    for path, mount in mounts.items():
        if not os.path.islink(path):  # A link leads into another of them.
            linux.attach_mount(mount, path)
    for path in sources.keys() - mounts.keys():
        if os.path.isdir(path):
            linux.mount("tmpfs", path, "tmpfs", options="mode=1777")
