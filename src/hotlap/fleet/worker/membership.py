"""A worker's place in the fleet: joins, says what it offers, and hears what it must stop."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from msgspec import structs

import hotlap
from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Interrupted, unless
from hotlap.fleet.protocol import (
    SESSION_HEADER,
    CheckIn,
    CheckInReply,
    JoinReply,
    JoinRequest,
    check_in_seconds,
)
from hotlap.fleet.worker.link import ServerConnection, ServerLink
from hotlap.worker.capacity import WorkerCapacity

_LEAVING_SECONDS = 5
_SLACK_SECONDS = 5


async def join(server: ServerConnection, name: str) -> "Membership":
    welcome = await ServerLink(server).call(
        "POST", "/join", JoinRequest(name, hotlap.__version__), JoinReply
    )
    server.http.headers[SESSION_HEADER] = welcome.session
    return Membership(ServerLink(server), welcome)


class Membership:
    def __init__(self, link: ServerLink, welcome: JoinReply) -> None:
        self.welcome = welcome
        self.stops: dict[int, int] = {}
        self._link = link
        self._patience = check_in_seconds(welcome.temporal) + _SLACK_SECONDS
        self._heard = time.monotonic()
        self._offer: WorkerCapacity | None = None
        self._offer_changed = asyncio.Event()

    @property
    def is_in_touch(self) -> bool:
        return time.monotonic() - self._heard < self._patience

    def offer(self, offer: WorkerCapacity) -> None:
        if offer != self._offer:
            self._offer = offer
            self._offer_changed.set()

    def ask_for_no_more(self) -> None:
        if self._offer:
            self.offer(structs.replace(self._offer, is_draining=True))

    async def serve(
        self, running: Callable[[], list[int]], heed: Callable[[CheckInReply], None]
    ) -> None:
        await self._offer_changed.wait()
        while True:
            assert self._offer
            self._offer_changed.clear()
            if news := await self._check_in(CheckIn(self._offer, running(), self.stops)):
                self._heard, self.stops = time.monotonic(), news.stops
                heed(news)

    async def leave(self) -> None:
        """If the server does not hear this, the heartbeats tell it later."""
        with contextlib.suppress(TimeoutError, HotlapError):
            await asyncio.wait_for(self._link.call("POST", "/leave"), _LEAVING_SECONDS)

    async def _check_in(self, said: CheckIn) -> CheckInReply | None:
        """None if there is something new to say first, or if the connection seems to be dead."""
        with contextlib.suppress(Interrupted, TimeoutError):
            async with asyncio.timeout(self._patience):
                asking = self._link.call("POST", "/check-in", said, CheckInReply)
                news: CheckInReply = await unless(self._offer_changed, asking)
                return news
        return None
