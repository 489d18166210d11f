"""Tells a job's own containers, networks and volumes from everyone else's."""

from __future__ import annotations

import contextlib
import subprocess
from typing import NamedTuple

from ..paths import is_within
from .options import LABEL

_COMPOSE_FOLDER = "com.docker.compose.project.working_dir"
ANSWER_SECONDS = 15  # A daemon that takes longer over a small question is taken to hang.
_LISTINGS = {
    "container": (["ps", "--all", "--no-trunc"], "{{.ID}}\t{{.Names}}"),
    "network": (["network", "ls", "--no-trunc"], "{{.ID}}\t{{.Name}}"),
    "volume": (["volume", "ls"], "{{.Name}}\t{{.Name}}"),
}


class DockerObject(NamedTuple):
    id: str
    name: str
    is_own: bool

    def answers_to(self, word: str) -> bool:
        return word.lstrip("/") == self.name or (bool(word) and self.id.startswith(word))


class NoAnswer(OSError):
    """The daemon is down, or hangs."""


def list_objects(docker: list[str], kind: str, job: str, job_folder: str) -> list[DockerObject]:
    """Compose makes its containers without the wrapper, but marks them with their folder."""
    command, fields = _LISTINGS[kind]
    labels = "".join(f'\t{{{{.Label "{label}"}}}}' for label in (LABEL, _COMPOSE_FOLDER))
    argv = [*docker, *command, "--format", fields + labels]
    try:
        listed = subprocess.run(
            argv,
            capture_output=True,
            text=True,
            timeout=ANSWER_SECONDS,
            check=True,
            start_new_session=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        raise NoAnswer from None
    rows = (line.split("\t") for line in listed.splitlines())
    return [
        DockerObject(id_, name.split(",")[0], owner == job or is_within(folder, job_folder))
        for id_, name, owner, folder in rows
    ]


def remove_own(docker: list[str], kind: str, job: str, job_folder: str) -> None:
    """Raises NoAnswer unless the daemon has said that they are gone, or has refused."""
    removal = {
        "container": ("rm", "--force", "--volumes"),
        "network": ("network", "rm"),
        "volume": ("volume", "rm", "--force"),
    }[kind]
    # Again, in case the daemon was still making one for a command that has been killed.
    for _ in range(3):
        own = [item.id for item in list_objects(docker, kind, job, job_folder) if item.is_own]
        if not own:
            return
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                [*docker, *removal, *own],
                capture_output=True,
                timeout=300,
                check=False,
                start_new_session=True,  # Clean-up must get past a Ctrl-C.
            )
