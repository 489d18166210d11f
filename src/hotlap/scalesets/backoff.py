"""Pauses that grow while something keeps failing."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from hotlap.github.rest import GitHubError

T = TypeVar("T")

_log = logging.getLogger(__name__)
_FIRST_SECONDS, _LONGEST_SECONDS = 1, 60


class Backoff:
    def __init__(self) -> None:
        self._seconds: float = _FIRST_SECONDS

    def reset(self) -> None:
        self._seconds = _FIRST_SECONDS

    def next_pause(self, error: Exception | None = None) -> float:
        """At least as long as a rate limit asks."""
        seconds, self._seconds = self._seconds, min(self._seconds * 2, _LONGEST_SECONDS)
        return max(seconds, error.pause if isinstance(error, GitHubError) else 0)

    async def after(self, error: Exception, subject: str) -> None:
        pause = self.next_pause(error)
        _log.warning("%s: %s; trying again in %.0f s", subject, error, pause)
        await asyncio.sleep(pause)


async def through_outages(call: Callable[[], Awaitable[T]], subject: str) -> T:
    backoff = Backoff()
    while True:
        try:
            return await call()
        except GitHubError as error:
            if not error.is_transient:
                raise
            await backoff.after(error, subject)
