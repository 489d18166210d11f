"""Runs an outside program that must not hang Hotlap, as any can on a dead mount."""

import subprocess
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hotlap.common.errors import HotlapError

if TYPE_CHECKING:
    from asyncio.subprocess import Process

QUESTION_SECONDS = 60
DISK_WORK_SECONDS = 30 * 60
_CAPTURED: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def run_within(
    seconds: float, argv: Sequence[str], **options: Any
) -> subprocess.CompletedProcess[Any]:
    """Its output is captured unless sent elsewhere. Its exit status is the caller's to judge."""
    try:
        return subprocess.run(argv, timeout=seconds, check=False, **(_CAPTURED | options))
    except subprocess.TimeoutExpired:
        raise _too_slow(argv[0], seconds) from None


async def errors_within(seconds: float, process: "Process", name: str) -> str:
    """Waits for its end, and gives its standard error."""
    import asyncio  # Not every command that runs git needs it.

    try:
        _, errors = await asyncio.wait_for(process.communicate(), seconds)
    except TimeoutError:
        process.kill()
        raise _too_slow(name, seconds) from None
    return errors.decode(errors="replace").strip()


def _too_slow(name: str, seconds: float) -> HotlapError:
    return HotlapError(f"{name} did not finish within {seconds:g} s")
