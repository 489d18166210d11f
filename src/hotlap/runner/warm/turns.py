"""Lets one job make a layer while others that would make the same one wait for it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from hotlap.runner.environment import Interrupts
from hotlap.sandbox.folder import hold_lock

_QUIET_SECONDS = 1


@asynccontextmanager
async def take_turn(
    lock: Path, interrupts: Interrupts, waiting: Callable[[], None]
) -> AsyncIterator[None]:
    """A job that has had to wait holds nothing. If it finds no layer then, none is to be had."""
    timers: list[asyncio.TimerHandle] = []

    def must_wait() -> None:
        timers.append(asyncio.get_running_loop().call_later(_QUIET_SECONDS, waiting))

    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.touch()
    async with AsyncExitStack() as turn:
        await interrupts.unless_cancelled(turn.enter_async_context(hold_lock(lock, must_wait)))
        if timers:
            timers[0].cancel()
            await turn.aclose()
        else:
            turn.callback(lock.unlink, missing_ok=True)
        yield
