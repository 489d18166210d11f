"""Removes a job's containers, networks and volumes: now, or once their daemon answers again.

As a program, it removes the containers of jobs whose Hotlap has just been killed.
"""

import contextlib
import fcntl
import json
import os
import sys
import time
from pathlib import Path

from hotlap.sandbox.docker.daemon import Daemon

RECORD = "docker.json"  # in a job's slot
_PENDING = "containers"
_NO_FOLDER = os.devnull  # A job's slot may be another job's by now, so only its label counts.
_PATIENCE_SECONDS = 7 * 24 * 60 * 60


def read_record(record: Path) -> tuple[Daemon, str] | None:
    """The daemon, and the id of the job that used it."""
    try:
        command, host, job = json.loads(record.read_text())
    except (OSError, ValueError):
        return None
    return Daemon(command, host), job


def remove_or_postpone(home: Path, record: Path, job_folder: str) -> None:
    if (docker := read_record(record)) and not _remove(*docker, job_folder):
        with contextlib.suppress(OSError):
            (home / _PENDING).mkdir(exist_ok=True)
            record.rename(home / _PENDING / f"{docker[1]}.json")


def remove_postponed(home: Path, min_age: float = 0) -> None:
    """`min_age` is in seconds since the daemon last failed to answer."""
    silent = set()
    for record in home.glob(f"{_PENDING}/*.json"):
        with contextlib.suppress(OSError):
            docker, age = read_record(record), time.time() - record.stat().st_ctime
            if docker and (age < min_age or docker[0] in silent):
                continue
            if not docker or _remove(*docker, _NO_FOLDER) or age > _PATIENCE_SECONDS:
                record.unlink()
            else:
                silent.add(docker[0])


def _remove(daemon: Daemon, job: str, job_folder: str) -> bool:
    from hotlap.sandbox.inside.docker.objects import NoAnswer, remove_own

    try:
        for kind in ("container", "network", "volume"):
            remove_own(daemon.argv, kind, job, job_folder)
    except NoAnswer:
        return False
    return True


def main(home: Path) -> None:
    """The next command clears their folders away."""
    abandoned = []
    for record in home.glob(f"work/[0-9]*/{RECORD}"):
        with contextlib.suppress(OSError), open(f"{record.parent}.lock", "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            abandoned.append(read_record(record))
    for docker in filter(None, abandoned):
        _remove(*docker, _NO_FOLDER)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
