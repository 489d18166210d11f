"""Hands out leases: waits in the machine's queue, and checks the devices before a job gets them."""

import asyncio
import contextlib
import copy
import os
import pwd
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache

from msgspec import Struct, field

from hotlap.common.errors import HotlapError
from hotlap.common.formatting import counted
from hotlap.devices.hardware import Hardware, capacity
from hotlap.devices.health import why_unusable
from hotlap.devices.leases.folder import DeviceProblem, LeaseFolder, LeaseTable, new_token
from hotlap.devices.leases.queue import LeaseSummary, LeaseTicket, Need, grant
from hotlap.devices.model import Device

# A killed holder tells no one, so those who wait must look.
_POLL_SECONDS = 0.02
_RECHECK_SECONDS = 0.5
# How long a device may take to come clean before the queue stops counting on it.
SETTLE_SECONDS = 10


class Lease(Struct, frozen=True):
    devices: tuple[Device, ...]
    slot: int  # unique among the machine's leases
    # The lease lasts while any process has this file open, as a child of any thread has until its
    # program starts. It is closed and not unlocked, which would free what a job still uses.
    lock: int
    need: Need


class _Waiter(Struct):
    ticket: LeaseTicket
    tell: Callable[[str], None]
    granted: asyncio.Future[LeaseTicket] = field(default_factory=asyncio.Future)
    told: str = ""


class Pool:
    def __init__(self, hardware: Hardware, folder: LeaseFolder) -> None:
        self.hardware = hardware
        self._folder = folder
        self._owner = new_token()
        self._owner_lock: int | None = None
        self._waiters: dict[str, _Waiter] = {}
        self._holdings: dict[str, LeaseTicket] = {}
        self._problems: dict[str, DeviceProblem] = {}
        self._watcher: asyncio.Task[None] | None = None

    def close(self) -> None:
        if self._owner_lock is not None:
            os.close(self._owner_lock)
            self._owner_lock = None

    def leased(self) -> dict[str, LeaseSummary]:
        """The holders of the devices that anyone on the machine holds, by the device's key."""
        with self._folder.edit() as table:
            return {key: ticket.summary for ticket in table.tickets for key in ticket.devices}

    @contextlib.asynccontextmanager
    async def lease(
        self, need: Need, holder: str, tell: Callable[[str], None] = lambda _: None
    ) -> AsyncIterator[Lease]:
        """`tell` hears the reason for a wait, whenever that changes."""
        ticket = LeaseTicket(new_token(), need, holder, _user(), time.time(), self._owner)
        lock = None
        try:
            granted, now = await self._healthy_grant(_Waiter(ticket, tell))
            self._holdings[ticket.token] = granted
            with self._folder.locked():
                lock = self._folder.lock(ticket.token)
            # As they are now: when a card drops out, those after it get other numbers.
            devices = (one for key, one in now.items() if key in granted.devices)
            yield Lease(tuple(devices), granted.slot or 0, lock, need)
        finally:
            self._waiters.pop(ticket.token, None)
            self._holdings.pop(ticket.token, None)
            if lock is not None:
                os.close(lock)
            with contextlib.suppress(HotlapError), self._edit_and_grant() as table:
                for entry in (one for one in table.tickets if one.token == ticket.token):
                    entry.owner = ""

    def rename(self, lease: Lease, holder: str) -> None:
        """For a lease that was taken before its job was known."""
        own = next(one for one in self._holdings.values() if one.slot == lease.slot)
        with self._edit_and_grant() as table:
            for ticket in (own, *(one for one in table.tickets if one.token == own.token)):
                ticket.holder = holder

    async def _healthy_grant(self, waiter: _Waiter) -> tuple[LeaseTicket, dict[str, Device]]:
        problems: dict[str, str] = {}
        while True:
            with self._edit_and_grant() as table:
                self._waiters[waiter.ticket.token] = waiter
                for entry in (one for one in table.tickets if one.token == waiter.ticket.token):
                    entry.slot, entry.devices = None, ()  # It keeps its place.
                _record_problems(table, problems)
            if not waiter.granted.done() and (not self._watcher or self._watcher.done()):
                self._watcher = asyncio.create_task(self._watch())
            granted = await waiter.granted
            now = await self.hardware.look() if granted.devices else {}
            problems = {key: why_unusable(now.get(key)) for key in granted.devices}
            if not any(problems.values()):
                return granted, now
            waiter.granted = asyncio.Future()

    @contextlib.contextmanager
    def _edit_and_grant(self) -> Iterator[LeaseTable]:
        """An edit, after which everything starts that can, whichever process asked for it."""
        with self._folder.edit() as table:
            # The first time, and again if someone has emptied the folder.
            if self._owner not in self._folder.seen.held:
                self.close()
                self._owner_lock = self._folder.lock(self._owner)
            yield table
            held, known = self._folder.seen.held, {ticket.token for ticket in table.tickets}
            table.tickets = [t for t in table.tickets if t.owner or t.token in held]
            own = [*self._holdings.values(), *(one.ticket for one in self._waiters.values())]
            table.tickets += [copy.copy(ticket) for ticket in own if ticket.token not in known]
            now = time.time()
            out = {key for key, one in table.troubles.items() if now - one.since > SETTLE_SECONDS}
            for started in grant(table.tickets, capacity(), table.troubles, out):
                started.since = now
        self._problems = table.troubles
        for ticket in table.tickets:
            if waiter := self._waiters.get(ticket.token):
                self._inform(waiter, ticket)

    def _inform(self, waiter: _Waiter, ticket: LeaseTicket) -> None:
        if not ticket.is_waiting:
            del self._waiters[ticket.token]
            if not waiter.granted.done():
                waiter.granted.set_result(ticket)
        elif (reason := _reason(ticket.need, self._problems)) != waiter.told:
            waiter.told = reason
            waiter.tell(reason)

    async def _watch(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                rechecking = tasks.create_task(self._recheck())
                while self._waiters:
                    await asyncio.sleep(_POLL_SECONDS)
                    if self._folder.state() != self._folder.seen:
                        with self._edit_and_grant():
                            pass
                rechecking.cancel()
                self._watcher = None
        except* Exception as errors:
            for waiter in self._waiters.values():
                if not waiter.granted.done():
                    waiter.granted.set_exception(errors.exceptions[0])

    async def _recheck(self) -> None:
        """Returns devices to the pool once they are healthy again."""
        while True:
            wanted = {key for one in self._waiters.values() for key in one.ticket.need.choices}
            if unhealthy := wanted & self._problems.keys():
                now = await self.hardware.look()
                with self._edit_and_grant() as table:
                    still = unhealthy & table.troubles.keys()
                    _record_problems(table, {key: why_unusable(now.get(key)) for key in still})
            await asyncio.sleep(_RECHECK_SECONDS)


def _record_problems(table: LeaseTable, reasons: dict[str, str]) -> None:
    for key, reason in reasons.items():
        before = table.troubles.pop(key, None)
        if reason:
            table.troubles[key] = DeviceProblem(reason, before.since if before else time.time())


def _reason(need: Need, problems: dict[str, DeviceProblem]) -> str:
    if need.exclusive:
        wanted = "the whole machine"
    elif need.count:
        wanted = counted(need.count, "device")
    else:
        wanted = "cores and memory" if need.cpus or need.memory else "a job that needs sole use"
    unhealthy = (f"{key} is out: {problems[key].reason}" for key in need.choices if key in problems)
    return "; ".join([f"waiting for {wanted}", *unhealthy])


@cache
def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
