"""Runs a cell's process under a time limit, and leaves nothing of it, even if Hotlap is killed."""

import asyncio
import contextlib
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from hotlap.sandbox.inside.processes import kill_group, kill_trees

# It leads the cell's process group, and ends the group when its pipe from Hotlap closes.
_GUARD = ("/bin/sh", "-c", "trap '' INT TERM HUP; read _; kill -KILL 0")
_SECONDS_TO_DIE = 5  # A process that is stuck in a GPU driver ignores even SIGKILL.


async def run_process(
    argv: Sequence[str],
    env: Mapping[str, str],
    folder: Path,
    streams: tuple[IO[bytes], IO[bytes]],
    lease_lock: int,
    seconds: float,
    inherited: Sequence[int] = (),
) -> int | None:
    """Its exit status, or None if the time ran out."""
    with _guarded_group(lease_lock) as group:
        process = await asyncio.create_subprocess_exec(
            *argv,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=streams[0],
            stderr=streams[1],
            process_group=group,
            pass_fds=inherited,
        )
        try:
            return await asyncio.wait_for(process.wait(), seconds)
        except TimeoutError:
            return None
        finally:
            if process.returncode is None:
                kill_trees(lambda _: [process.pid])
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), _SECONDS_TO_DIE)


@contextlib.contextmanager
def _guarded_group(lease_lock: int) -> Iterator[int]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        _GUARD,
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        process_group=0,
        pass_fds=[lease_lock],
    ) as guard:
        try:
            yield guard.pid
        finally:
            kill_group(guard.pid)


def describe_exit(status: int) -> str:
    if status < 0:
        names = {one.value: one.name for one in signal.Signals}
        return f"crashed with {names.get(-status, f'signal {-status}')}"
    return f"exited with status {status}"
