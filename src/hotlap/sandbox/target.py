"""What the runner needs of the host or container that runs a job's commands."""

import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

from msgspec import Struct

SANDBOX_PACKAGE = Path(__file__).parent


class Command(Struct, frozen=True):
    argv: Sequence[str]
    folder: str
    env: Mapping[str, str]
    on_terminal: bool = False  # Its output is a pseudo-terminal, from which it also reads.
    ignores_sigpipe: bool = True  # as what GitHub's runner starts does, but not what Node starts


class RunningCommand(Protocol):
    async def wait(self) -> int:
        """The exit status. Raises HotlapError if the command could not start."""

    async def signal(self, number: int) -> None:
        """Signals the process and everything that came from it."""


class ExecutionTarget(Protocol):
    @property
    def env(self) -> Mapping[str, str]:
        """The variables that every command here starts from."""

    @property
    def default_shell(self) -> str: ...

    @property
    def wrappers(self) -> Path | None:
        """The folder that comes first on PATH."""

    def prepare(self, command: Command) -> None:
        """May begin work for a command that is about to start, beside the caller's own."""

    def start(self, command: Command, output: int) -> RunningCommand:
        """Starts the command, with both its output streams going to that file descriptor."""

    def path(self, on_host: Path) -> str:
        """A path in the job's folder, or SANDBOX_PACKAGE, as commands here see it."""

    def host_path(self, path: str) -> Path:
        """The reverse of `path`."""

    async def program(self, executable: str) -> list[str]:
        """The arguments that run one of the host's programs here."""


def inside_arguments(module: str, package: str = str(SANDBOX_PACKAGE)) -> list[str]:
    """Python's arguments to run the `main` of a module of `inside`, with nothing installed."""
    code = f"import sys; sys.path.append(sys.argv.pop(1)); from inside.{module} import main; main()"
    return ["-I", "-S", "-c", code, package]


@cache
def own_python() -> str:
    return str(Path(sys.executable).resolve())
