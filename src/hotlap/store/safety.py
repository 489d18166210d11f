"""Refuses to open the database where that would fail later, or could corrupt it."""

import contextlib
import os
import socket
import sqlite3
import sys
from pathlib import Path

from hotlap.common.errors import HotlapError

_OLDEST_SQLITE = (3, 35)  # for RETURNING
_MOUNTS = Path("/proc/self/mountinfo")
_NETWORK_FILE_SYSTEMS = """nfs nfs4 cifs smb3 afs lustre gpfs beegfs ceph panfs wekafs
    fuse.sshfs fuse.glusterfs fuse.ceph-fuse fuse.juicefs"""


def check_sqlite() -> str:
    """Gives its version."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise HotlapError(
            f"{sys.executable} has SQLite {sqlite3.sqlite_version}, and Hotlap needs 3.35 to keep "
            "its runs; reinstall Hotlap on a Python that brings its own, by running "
            "`uv tool install --force --managed-python .` in a clone of Hotlap"
        )
    return sqlite3.sqlite_version


def claim_for_this_host(home: Path) -> None:
    """A write-ahead log lives partly in shared memory, which two machines cannot share."""
    if not (kind := network_file_system(home)):
        return
    claim, here = home / "host", socket.gethostname()
    if not claim.is_symlink():
        with contextlib.suppress(FileExistsError):
            claim.symlink_to(here)  # It is made whole or not at all, even on NFS.
    if (owner := os.readlink(claim)) != here:
        raise HotlapError(
            f"{home} is on {kind} and belongs to the machine {owner}, and a second machine could "
            f"corrupt its database; here, `export HOTLAP_HOME=/var/tmp/hotlap-$USER`, or remove "
            f"{claim} once Hotlap no longer runs on {owner}"
        )


def network_file_system(folder: Path) -> str:
    """Its type, or nothing for a local one. Only Linux tells."""
    if not _MOUNTS.exists():
        return ""
    device = folder.stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    mounts = (line.split(b" ") for line in _MOUNTS.read_bytes().splitlines())
    kinds = (os.fsdecode(one[one.index(b"-", 6) + 1]) for one in mounts if one[2] == number)
    return next((kind for kind in kinds if kind in _NETWORK_FILE_SYSTEMS.split()), "")
