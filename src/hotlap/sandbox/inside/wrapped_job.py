"""What all wrappers share: their job's facts and records, and the exec of the real program."""

from __future__ import annotations

import json
import os
import signal
import sys
from typing import Any, NoReturn

CONTAINER_FACTS = "container-wrapper.json"
READ_ONLY_MOUNTS = "read-only-mounts"  # a record of the host's paths that containers got so


class WrappedJob:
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
        add_record(self.folder, name, line)

    def recorded(self, name: str) -> list[str]:
        if not os.path.exists(f"{self.folder}/{name}"):
            return []
        with open(f"{self.folder}/{name}", errors="replace") as file:
            return file.read().splitlines()


def add_record(job_dir: str, name: str, line: str) -> None:
    """The runner calls it too, so it follows no link of the job's."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(f"{job_dir}/{name}", flags, 0o666), "a", errors="replace") as file:
        print(line.replace("\n", " "), file=file)


def exec_program(argv: list[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would too.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        sys.exit(f"{argv[0]}: {error.strerror}")
