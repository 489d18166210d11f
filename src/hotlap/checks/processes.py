"""Runs a program that may crash, hang or print without end, and leaves nothing of it running."""

import asyncio
import signal
import subprocess
from collections.abc import Mapping, Sequence

from msgspec import Struct

from hotlap.sandbox.inside.processes import kill_group

_KEPT_BYTES = 64 << 10
_SECONDS_TO_DIE = 2  # A process that is stuck in a GPU driver ignores even SIGKILL.


class ProgramOutput(Struct, frozen=True):
    out: str = ""
    err: str = ""
    failure: str = ""  # empty if it exited with 0


class _Watcher(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.output = {1: b"", 2: b""}
        self.exited: asyncio.Future[None] = asyncio.Future()
        self.drained: asyncio.Future[None] = asyncio.Future()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output[fd] = (self.output[fd] + data)[-_KEPT_BYTES:]

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set_result(None)


async def run_briefly(
    command: Sequence[str], env: Mapping[str, str], seconds: float
) -> ProgramOutput:
    try:
        process, watcher = await asyncio.get_running_loop().subprocess_exec(
            _Watcher, *command, env=env, stdin=subprocess.DEVNULL, start_new_session=True
        )
    except OSError as error:
        return ProgramOutput(failure=f"cannot start {command[0]}: {error.strerror}")
    try:
        await asyncio.wait([watcher.exited], timeout=seconds)
        status = process.get_returncode()
    finally:
        kill_group(process.get_pid())
        await asyncio.wait([watcher.drained], timeout=_SECONDS_TO_DIE)
        process.close()
    out, err = (data.decode(errors="replace") for data in watcher.output.values())
    if status is None:
        return ProgramOutput(out, err, f"gave no answer in {seconds:g} s (see --timeout)")
    return ProgramOutput(out, err, describe_exit(status) if status else "")


def describe_exit(status: int) -> str:
    if status < 0:
        names = {one.value: one.name for one in signal.Signals}
        return f"crashed with {names.get(-status, f'signal {-status}')}"
    return f"exited with status {status}"


def one_line(text: str, limit: int = 400) -> str:
    """Cut between words, so that a secret in it stays whole and can be masked."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[:limit].rpartition(" ")[0] + " …"


def last_line(text: str) -> str:
    return one_line(text.strip().rpartition("\n")[2])
