"""Who the workers are, which of them are in touch, and what each may act for."""

import asyncio
import contextlib
import math
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Collection

from msgspec import Struct, structs

from hotlap.common.errors import HotlapError
from hotlap.fleet.protocol import CheckIn, CheckInReply
from hotlap.server.service import Service
from hotlap.store.server.attempts import Attempt, AttemptOver

_SWEEP_SECONDS = 0.5
_RECONNECT_SECONDS = 2


class Replaced(HotlapError):
    """The worker's session has ended, since another process took its name."""


class WorkerSession(Struct, frozen=True):
    name: str
    token: str
    session: str


class WorkerRegistry:
    def __init__(self, service: Service, check_in_seconds: float) -> None:
        self._database = service.database
        self._attempts = service.attempts
        self._scheduler = service.scheduler
        self._hold_seconds = check_in_seconds
        self._bells: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._due: dict[str, float] = {}  # when each worker in touch must have checked in again
        for attempt in self._attempts.all_live():
            self._expect(attempt.worker)

    def join(self, name: str, token: str) -> WorkerSession:
        """A name passes to another token only while its worker is away and has no job."""
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
            fix = "use up to 64 letters, digits and ._-"
            raise HotlapError(f"{name[:80]!r} cannot name a worker; {fix}")
        earlier = self._find("name", name)
        if earlier and earlier.token != token and (name in self._due or self._live(name)):
            raise HotlapError(f'"{name}" is a worker with another token; choose another --name')
        member = WorkerSession(name, token, secrets.token_hex(16))
        with self._database.transaction():
            self.dismiss(name, f"the worker {name} was restarted")
            self._database.execute("INSERT INTO workers VALUES (?,?,?)", *structs.astuple(member))
        self._expect(name)
        return member

    def dismiss(self, name: str, reason: str) -> None:
        with self._database.transaction():
            self._withdraw(name)
            for attempt in self._live(name):
                self._attempts.lose(attempt, reason)
            self._database.execute("DELETE FROM workers WHERE name = ?", name)

    def member(self, session: str, token: str) -> WorkerSession:
        found = self._find("session", session)
        if not found or found.token != token:
            raise Replaced("another worker has joined under this name; give each its own --name")
        return found

    def own_attempt(self, member: WorkerSession, attempt: int) -> Attempt:
        found = self._attempts.live(attempt)
        if found.worker != member.name:
            raise AttemptOver(f"attempt {attempt} was not placed on {member.name}")
        return found

    def task_queue(self, name: str) -> str:
        """New for each process, so that the polls of one that was replaced take nothing."""
        member = self._find("name", name)
        return f"hotlap-worker-{name}-{member.session[:8] if member else ''}"

    async def check_in(self, member: WorkerSession, said: CheckIn) -> CheckInReply:
        name = self.member(member.session, member.token).name
        self._expect(name)
        self._scheduler.offer(structs.replace(said.offer, name=name, is_alone=False))
        if said.offer.is_draining:
            self._take_back(name)
        news = self._news(name, said.running)
        if news == CheckInReply(said.stops, [], []):
            await self._hold(name)
        self.member(member.session, member.token)
        return self._news(name, said.running)

    def ring(self, name: str) -> None:
        if bell := self._bells.pop(name, None):
            bell.set()

    def accept(self, attempt: Attempt) -> None:
        self._database.execute("INSERT OR IGNORE INTO accepted_attempts VALUES (?)", attempt.id)

    def has_accepted(self, attempt: int) -> bool:
        query = "SELECT 1 FROM accepted_attempts WHERE attempt = ?"
        return bool(self._database.value(query, attempt))

    def is_in_touch(self, name: str) -> bool:
        return name in self._due

    async def serve(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            for name in [name for name, due in self._due.items() if due < now]:
                self._withdraw(name)

    async def _hold(self, name: str) -> None:
        """Is cancelled if the worker hangs up: it has died, or has something new to say."""
        due = self._due[name]
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._hold_seconds):
                    await self._bells[name].wait()
        except asyncio.CancelledError:
            if self._due.get(name) == due:  # Otherwise it has checked in since.
                self._due[name] = time.monotonic() + _RECONNECT_SECONDS
            raise

    def _expect(self, name: str) -> None:
        self._due[name] = time.monotonic() + 2 * self._hold_seconds + _RECONNECT_SECONDS

    def _withdraw(self, name: str) -> None:
        """The jobs that it has begun may yet finish, so they are left to their heartbeats."""
        self._due.pop(name, None)
        self._scheduler.withdraw(name)
        self._take_back(name)
        self.ring(name)

    def _take_back(self, name: str) -> None:
        for attempt in self._unaccepted(name):
            self._attempts.hand_back(attempt)

    def _news(self, name: str, running: Collection[int]) -> CheckInReply:
        live = self._live(name)
        stops = {attempt: how for attempt, how in live.items() if how}
        over = [attempt for attempt in running if attempt not in live]
        late = self._unaccepted(name, placed_before=time.time() - self._hold_seconds)
        return CheckInReply(
            stops, over, missed=[attempt for attempt in late if attempt not in running]
        )

    def _unaccepted(self, name: str, placed_before: float = math.inf) -> list[int]:
        query = (
            "SELECT id FROM attempts WHERE worker = ? AND outcome IS NULL AND started < ? "
            "AND id NOT IN accepted_attempts"
        )
        return [row["id"] for row in self._database.rows(query, name, placed_before)]

    def _live(self, name: str) -> dict[int, int]:
        """Each attempt, with whether it is to stop."""
        query = "SELECT id, stop FROM attempts WHERE worker = ? AND outcome IS NULL"
        return {row["id"]: row["stop"] for row in self._database.rows(query, name)}

    def _find(self, column: str, value: str) -> WorkerSession | None:
        rows = self._database.rows(f"SELECT * FROM workers WHERE {column} = ?", value)
        return WorkerSession(*rows[0]) if rows else None
