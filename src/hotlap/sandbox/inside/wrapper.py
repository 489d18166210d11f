"""What a job finds first on PATH as `docker`, `sudo` and the package managers."""

from __future__ import annotations

import json
import os
import signal
import sys
from typing import Any, NoReturn

CONTAINER_FACTS = "container-wrapper.json"


class Job:
    """The frozen facts that the runner left in the job's folder, and the way to report back."""

    def __init__(self, folder: str, facts: str = "wrappers.json") -> None:
        self.folder = folder
        with open(f"{folder}/{facts}") as file:
            self.facts: dict[str, Any] = json.load(file)

    def note(self, text: str) -> None:
        """Says it in the step's log now, and in the run's summary."""
        print(f"hotlap: {text}", file=sys.stderr, flush=True)
        self.record("notes", text)

    def record(self, name: str, line: str) -> None:
        with open(f"{self.folder}/{name}", "a", errors="replace") as file:
            print(line.replace("\n", " "), file=file)

    def recorded(self, name: str) -> list[str]:
        if not os.path.exists(f"{self.folder}/{name}"):
            return []
        with open(f"{self.folder}/{name}", errors="replace") as file:
            return file.read().splitlines()


def become(argv: list[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would too.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        sys.exit(f"{argv[0]}: {error.strerror}")


def main() -> None:
    folder, program, *arguments = sys.argv[1:]
    name, job = os.path.basename(program), Job(folder)
    if job.facts.get("only_lease"):
        from . import lease_wrapper

        lease_wrapper.run_docker(job, arguments)
    if name == "docker":
        from .docker_wrapper import run_docker

        job.record("docker-used", "")
        sys.exit(run_docker(job, arguments))
    from . import sudo_wrapper

    if name == "sudo":
        sudo_wrapper.run_sudo(job, arguments)
    else:
        sudo_wrapper.run_package_manager(job, name, arguments)
