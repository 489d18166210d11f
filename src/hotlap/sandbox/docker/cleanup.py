"""Removes what a job left with Docker: containers, networks, volumes and root's files."""

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from hotlap.common.files import write_file
from hotlap.sandbox.docker.daemon import Daemon
from hotlap.sandbox.inside.docker.objects import remove_own

_EMPTY_TAR = bytes(10240)
_SYSTEM_FOLDERS = ("/usr", "/bin", "/lib", "/lib64", "/nix")


class DaemonRecord(NamedTuple):
    daemon: Daemon
    job: str


def remember_daemon(record: Path, daemon: Daemon, job: str) -> None:
    """Leaves what the next command needs to clean up, should this one be killed."""
    write_file(record, json.dumps([daemon.command, daemon.host, job]).encode())


def recall(record: Path) -> DaemonRecord | None:
    try:
        command, host, job = json.loads(record.read_text())
    except (OSError, ValueError):
        return None
    return DaemonRecord(Daemon(command, host), job)


def remove_objects(remembered: DaemonRecord, job_folder: Path) -> None:
    daemon, job = remembered
    for kind in ("container", "network", "volume"):
        remove_own(daemon.argv, kind, job, str(job_folder))


def empty_as_root(remembered: DaemonRecord, folder: Path) -> None:
    """Runs the host's own rm in an empty image, since no other image is sure to be here."""
    daemon, job = remembered
    image, rm = f"hotlap-clean-up:{job}", os.path.realpath(shutil.which("rm") or "/bin/rm")
    mounts = [f"--volume={path}:{path}:ro" for path in _SYSTEM_FOLDERS if os.path.exists(path)]
    entries = [f"/job/{name}" for name in os.listdir(folder)]
    if daemon.ask("import", "-", image, data=_EMPTY_TAR):
        options = ("--rm", "--network=none", *mounts, f"--volume={folder}:/job")
        daemon.ask("run", *options, image, rm, "-rf", "--one-file-system", *entries)
        daemon.ask("rmi", image)
