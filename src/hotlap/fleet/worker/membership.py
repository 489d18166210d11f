"""Joins the fleet and checks in: says what the worker can run, and hears what it must stop."""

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
    joined = await ServerLink(server).call(
        "POST", "/join", JoinRequest(name, hotlap.__version__), JoinReply
    )
    server.http.headers[SESSION_HEADER] = joined.session
    return Membership(ServerLink(server), joined)


class Membership:
    def __init__(self, link: ServerLink, joined: JoinReply) -> None:
        self.joined = joined
        self.stops: dict[int, int] = {}
        self._link = link
        self._timeout = check_in_seconds(joined.temporal) + _SLACK_SECONDS
        self._heard = time.monotonic()
        self._capacity: WorkerCapacity | None = None
        self._capacity_changed = asyncio.Event()

    @property
    def is_in_touch(self) -> bool:
        return time.monotonic() - self._heard < self._timeout

    def update(self, capacity: WorkerCapacity) -> None:
        if capacity != self._capacity:
            self._capacity = capacity
            self._capacity_changed.set()

    def ask_for_no_more(self) -> None:
        if self._capacity:
            self.update(structs.replace(self._capacity, is_draining=True))

    async def serve(
        self, running: Callable[[], list[int]], obey: Callable[[CheckInReply], None]
    ) -> None:
        await self._capacity_changed.wait()
        while True:
            assert self._capacity
            self._capacity_changed.clear()
            if reply := await self._check_in(CheckIn(self._capacity, running(), self.stops)):
                self._heard, self.stops = time.monotonic(), reply.stops
                obey(reply)

    async def leave(self) -> None:
        """If the server does not hear this, the heartbeats tell it later."""
        with contextlib.suppress(TimeoutError, HotlapError):
            await asyncio.wait_for(self._link.call("POST", "/leave"), _LEAVING_SECONDS)

    async def _check_in(self, said: CheckIn) -> CheckInReply | None:
        """None if there is something new to say first, or if the connection seems to be dead."""
        with contextlib.suppress(Interrupted, TimeoutError):
            async with asyncio.timeout(self._timeout):
                asking = self._link.call("POST", "/check-in", said, CheckInReply)
                reply: CheckInReply = await unless(self._capacity_changed, asking)
                return reply
        return None
