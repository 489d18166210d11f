"""Who the workers are, which of them are in touch, and what each may act for."""

import asyncio
import re
import secrets
import time
from collections.abc import Collection

from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Wakeup
from hotlap.fleet.protocol import CheckIn, CheckInReply
from hotlap.server.service import Service
from hotlap.store.server.attempts import Attempt, AttemptOver, workers_of_run
from hotlap.store.server.worker_requests import WorkerRequests
from hotlap.store.server.workers import WorkerSession, WorkerTable

_EXPIRY_SECONDS = 0.5
_RECONNECT_SECONDS = 2
_BATCHES_A_SECOND = 100  # of logs that nobody is reading, from the whole fleet


class Replaced(HotlapError):
    """The worker's session has ended, since another process took its name."""


class WorkerRegistry:
    """Its plain methods are for the database's thread."""

    def __init__(self, service: Service, check_in_seconds: float) -> None:
        self.table = WorkerTable(service.database)
        self.requests = WorkerRequests(service.database)
        self._database = service.database
        self._attempts = service.attempts
        self._scheduler = service.scheduler
        self._shells = service.shells
        self._viewers = service.viewers
        self._viewers.on_first = self._wake_workers_of
        self._batch_seconds = 0.0
        self._hold_seconds = check_in_seconds
        self._wakeups: dict[str, Wakeup] = {}  # of each worker's latest check-in
        self._due: dict[str, float] = {}  # when each worker in touch must have checked in again
        for attempt in self._attempts.all_live():
            self._expect(attempt.worker)

    def join(self, name: str, token: str) -> WorkerSession:
        """A name passes to another token only while its worker is away and has no job."""
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
            fix = "use up to 64 letters, digits and ._-"
            raise HotlapError(f"{name[:80]!r} cannot name a worker; {fix}")
        earlier = self.table.find("name", name)
        is_in_use = name in self._due or self.table.live_attempts(name)
        if earlier and earlier.token != token and is_in_use:
            raise HotlapError(f'"{name}" is a worker with another token; choose another --name')
        worker = WorkerSession(name, token, secrets.token_hex(16))
        with self._database.transaction():
            self.requests.admit(name, token)
            self.dismiss(name, f"the worker {name} was restarted")
            self.table.add(worker)
        self._expect(name)
        return worker

    def leave(self, worker: WorkerSession) -> None:
        self.session(worker.session, worker.token)  # A successor may have joined a moment ago.
        self._attempts.excuse(self.table.live_attempts(worker.name))
        self.dismiss(worker.name, f"the worker {worker.name} was stopped")

    def session(self, session: str, token: str) -> WorkerSession:
        found = self.table.find("session", session)
        if not found or found.token != token:
            raise Replaced("another worker has joined under this name; give each its own --name")
        return found

    def own_attempt(self, session: str, token: str, attempt: int) -> Attempt:
        worker, found = self.session(session, token), self._attempts.live(attempt)
        if found.worker != worker.name:
            raise AttemptOver(f"attempt {attempt} was not placed on {worker.name}")
        return found

    def task_queue(self, name: str) -> str:
        """New for each process, so that the polls of one that was replaced take nothing."""
        worker = self.table.find("name", name)
        return f"hotlap-worker-{name}-{worker.session[:8] if worker else ''}"

    def wake(self, name: str) -> None:
        """Answers the worker's check-in now."""
        if wakeup := self._wakeups.pop(name, None):
            wakeup.set()

    def is_in_touch(self, name: str) -> bool:
        return name in self._due

    async def check_in(self, worker: WorkerSession, said: CheckIn) -> CheckInReply:
        """Is cancelled if the worker hangs up: it has died, or has something new to say."""
        wakeup, call = Wakeup(), self._database.call
        due = await call(self._note_check_in, worker, said, wakeup)
        try:
            await wakeup.wait(self._hold_seconds)
        except asyncio.CancelledError:
            await call(self._note_hang_up, worker.name, due)
            raise
        return await call(self._reply, worker, said.running)

    async def serve(self) -> None:
        while True:
            await asyncio.sleep(_EXPIRY_SECONDS)
            await self._database.call(self._withdraw_overdue, time.monotonic())
            running = await self._database.call(self.table.count_live_attempts)
            self._batch_seconds = running / _BATCHES_A_SECOND

    def _wake_workers_of(self, run: int) -> None:
        """For a page's thread."""
        for name in workers_of_run(self._database, run):
            self.wake(name)

    def _note_check_in(self, worker: WorkerSession, said: CheckIn, wakeup: Wakeup) -> float:
        """Gives the time by which the next is due."""
        name = self.session(worker.session, worker.token).name
        self._expect(name)
        self._wakeups[name] = wakeup
        pool = self.requests.pool_of(name)
        self._scheduler.update(structs.replace(said.offer, name=name, is_alone=False, pool=pool))
        if said.offer.is_draining:  # Its service manager may kill it before it can take its leave.
            self._attempts.excuse(self.table.live_attempts(name))
        if said.offer.is_draining or said.offer.trouble:
            self._take_back(name)
        news = structs.replace(self._reply(worker, said.running), batch_seconds=0)
        if news != CheckInReply(said.stops, [], [], [], said.viewed):
            wakeup.set()
        return self._due[name]

    def _note_hang_up(self, name: str, due: float) -> None:
        if self._due.get(name) == due:  # Otherwise it has checked in since.
            self._due[name] = time.monotonic() + _RECONNECT_SECONDS

    def _expect(self, name: str) -> None:
        self._due[name] = time.monotonic() + 2 * self._hold_seconds + _RECONNECT_SECONDS

    def dismiss(self, name: str, reason: str) -> None:
        with self._database.transaction():
            self._withdraw(name)
            for attempt in self.table.live_attempts(name):
                self._attempts.lose(attempt, reason)
            self.table.remove(name)

    def _withdraw_overdue(self, now: float) -> None:
        for name, due in self._due.copy().items():
            if due < now:
                self._withdraw(name)

    def _withdraw(self, name: str) -> None:
        """The jobs that it has begun may yet finish, so they are left to their heartbeats."""
        self._due.pop(name, None)
        self._scheduler.withdraw(name)
        self._take_back(name)
        self.wake(name)

    def _take_back(self, name: str) -> None:
        for attempt in self.table.unaccepted(name):
            self._attempts.hand_back(attempt)

    def _reply(self, worker: WorkerSession, running: Collection[int]) -> CheckInReply:
        name = self.session(worker.session, worker.token).name
        live = self.table.live_attempts(name)
        stops = {attempt: how for attempt, how in live.items() if how}
        over = [attempt for attempt in running if attempt not in live]
        late = self.table.unaccepted(name, placed_before=time.time() - self._hold_seconds)
        missed = [one for one in late if one not in running]
        viewed = [*filter(self._viewers.is_viewed, self.table.running_runs(name))]
        shells = self._shells.waiting_for(name)
        return CheckInReply(stops, over, missed, shells, viewed, self._batch_seconds)
