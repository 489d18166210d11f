"""Removes what a job left with Docker: containers, networks, volumes and root's files."""

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from hotlap.common.files import write_file
from hotlap.sandbox.docker.daemon import Daemon
from hotlap.sandbox.inside.docker.objects import remove_own
from hotlap.sandbox.inside.docker.root_files import run_as_root


class DaemonRecord(NamedTuple):
    daemon: Daemon
    job: str


def remember_daemon(record: Path, daemon: Daemon, job: str) -> None:
    """Leaves what the next command needs to clean up, should this one be killed."""
    write_file(record, json.dumps([daemon.command, daemon.host, job]).encode())


def read_record(record: Path) -> DaemonRecord | None:
    try:
        command, host, job = json.loads(record.read_text())
    except (OSError, ValueError):
        return None
    return DaemonRecord(Daemon(command, host), job)


def remove_objects(record: DaemonRecord, job_folder: Path) -> None:
    daemon, job = record
    for kind in ("container", "network", "volume"):
        remove_own(daemon.argv, kind, job, str(job_folder))


def empty_as_root(record: DaemonRecord, folder: Path) -> None:
    daemon, job = record
    rm = os.path.realpath(shutil.which("rm") or "/bin/rm")
    command = [rm, "-rf", "--one-file-system", *(f"/job/{name}" for name in os.listdir(folder))]
    run_as_root(daemon.ask, job, str(folder), command)
