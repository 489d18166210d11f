"""What a pool needs of whatever starts its workers. Its methods block."""

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from hotlap.common.errors import HotlapError

OUTPUT_BYTES = 4000
_DEADLINE_SECONDS = 300


class RequestState(NamedTuple):
    is_running: bool
    reason: str  # why it is not


class Provider(Protocol):
    def start(self, name: str, env: Mapping[str, str]) -> None:
        """Asks for `hotlap worker` to be run with these variables."""

    def states(self) -> dict[str, RequestState] | None:
        """Of the workers that wait or run, by name. None if it has no way to tell."""

    def stop(self, name: str) -> None:
        """It is no error if the worker has ended, or never began."""

    def output(self, name: str) -> str:
        """The end of what the worker printed. It is asked for once, before `stop`."""


def run_program(argv: Sequence[str], env: Mapping[str, str] = {}, script: str = "") -> str:
    """Its output goes to a file, since it may leave a process behind that keeps a pipe open."""
    own = {name: text for name, text in os.environ.items() if not name.startswith("HOTLAP_")}
    with tempfile.TemporaryFile() as output:
        try:
            status = subprocess.run(
                argv,
                env=own | dict(env),
                input=script.encode(),
                stdout=output,
                stderr=output,
                timeout=_DEADLINE_SECONDS,
                check=False,
                start_new_session=True,  # Ctrl-C is for the server alone.
            ).returncode
        except (OSError, subprocess.TimeoutExpired) as error:
            raise HotlapError(f"cannot run {argv[0]}: {error}") from None
        output.seek(0)
        text = output.read().decode(errors="replace").strip()
    if status:
        raise HotlapError(f"{argv[0]} exited with {status}\n{text[-OUTPUT_BYTES:]}".strip())
    return text
