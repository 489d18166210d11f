"""Passes messages between remote shells and their users. It keeps nothing across a restart."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable

from hotlap.common.errors import HotlapError
from hotlap.common.shell_messages import ABSENCE_SECONDS, HOLD_SECONDS, ShellMessage, ShellRequest

_BACKLOG_BYTES = 1 << 20


class ShellChannel:
    """One direction. A message stays until its reader asks for those after it."""

    def __init__(self) -> None:
        self.read_at = time.monotonic()
        self._messages: list[ShellMessage] = []
        self._done = 0
        self._changed = asyncio.Condition()

    @property
    def is_deserted(self) -> bool:
        return time.monotonic() - self.read_at > ABSENCE_SECONDS

    async def put(self, first: int, messages: list[ShellMessage]) -> None:
        """Those that are sent again are taken once. It waits while the reader is behind."""
        while sum(len(one.data) for one in self._messages) > _BACKLOG_BYTES:
            if self.is_deserted:
                raise HotlapError("the other end of the shell has gone")
            await self._until(lambda: not self._messages)
        async with self._changed:
            self._messages += messages[max(0, self._done + len(self._messages) + 1 - first) :]
            self._changed.notify_all()

    async def get(self, after: int) -> list[ShellMessage]:
        async with self._changed:
            del self._messages[: max(0, after - self._done)]
            self._done, self.read_at = max(after, self._done), time.monotonic()
            self._changed.notify_all()
        await self._until(lambda: self._messages)
        return list(self._messages)

    async def _until(self, condition: Callable[[], object]) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HOLD_SECONDS), self._changed:
                await self._changed.wait_for(condition)


class ShellSession:
    def __init__(self, request: ShellRequest, worker: str, user: str) -> None:
        self.id = secrets.token_hex(16)
        self.request, self.worker, self.user = request, worker, user
        self.is_taken = False  # by its worker
        self.input, self.output = ShellChannel(), ShellChannel()

    async def from_user(self, after: int) -> list[ShellMessage]:
        return [ShellMessage(status=1)] if self.output.is_deserted else await self.input.get(after)

    async def from_shell(self, after: int) -> list[ShellMessage]:
        if not (messages := await self.output.get(after)) and self.input.is_deserted:
            raise HotlapError(f"the worker {self.worker} has stopped answering")
        return messages


class ShellSessions:
    def __init__(self) -> None:
        self.on_open: Callable[[ShellSession], None] = lambda _: None
        # Another thread reads this, so it is replaced and never changed.
        self._sessions: dict[str, ShellSession] = {}

    def open(self, session: ShellSession) -> None:
        live = (one for one in self._sessions.values() if not one.output.is_deserted)
        self._sessions = {one.id: one for one in (*live, session)}
        self.on_open(session)

    def find(self, name: str, *, user: str = "", worker: str = "") -> ShellSession:
        session = self._sessions.get(name)
        if session is None or (user != session.user and worker != session.worker):
            raise HotlapError("the server no longer has that shell; open another")
        return session

    def waiting_for(self, worker: str) -> list[str]:
        sessions = self._sessions.values()
        return [one.id for one in sessions if one.worker == worker and not one.is_taken]
