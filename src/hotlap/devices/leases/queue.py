"""Decides which waiting jobs start, and on which devices. Pure.

Jobs go by priority, then the largest first, so that a machine emptied for one large job serves
the others too. Smaller ones fill the gaps. Each start is charged to the oldest job that it
overtakes, and a job charged PATIENCE times goes before all others. So one that arrives behind
N others is overtaken at most PATIENCE * (N + 1) times.
"""

from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from hotlap.devices.model import HostResources

PATIENCE = 8


class Need(Struct, frozen=True, omit_defaults=True):
    count: int = 0
    choices: tuple[str, ...] = ()  # the keys of the devices that would do
    cpus: int = 0
    memory: int = 0
    exclusive: bool = False
    priority: int = 0
    aliases: dict[str, str] = {}  # by key: the key that one has for a process whose probe failed


class LeaseSummary(Struct, frozen=True):
    name: str
    user: str
    since: float
    devices: int
    priority: int


class LeaseTicket(Struct, omit_defaults=True):
    token: str
    need: Need
    holder: str = ""
    user: str = ""
    since: float = 0  # when it asked, or began to hold
    owner: str = ""  # the lock of the process that asked, until that gives the ticket up
    overtaken: int = 0
    slot: int | None = None  # None while it waits
    devices: tuple[str, ...] = ()

    @property
    def summary(self) -> LeaseSummary:
        return LeaseSummary(self.holder, self.user, self.since, self.need.count, self.need.priority)

    @property
    def is_waiting(self) -> bool:
        return self.slot is None

    @property
    def is_due(self) -> bool:
        return self.overtaken >= PATIENCE


def in_order(tickets: Iterable[LeaseTicket]) -> list[LeaseTicket]:
    """The waiting ones. `tickets` are in the order of their arrival."""

    def rank(ticket: LeaseTicket) -> tuple[int, ...]:
        need = ticket.need
        return (0,) if ticket.is_due else (1, -need.priority, not need.exclusive, -need.count)

    return sorted((ticket for ticket in tickets if ticket.is_waiting), key=rank)


def grant(
    tickets: Sequence[LeaseTicket],
    capacity: HostResources,
    settling: Collection[str] = (),
    out: Collection[str] = (),
) -> list[LeaseTicket]:
    """Gives slots and devices to all that can start now, and returns those.

    `settling` devices should soon be free. Nothing is kept idle for a job that needs `out` ones.
    """
    able = [t for t in tickets if not t.is_waiting or _count_in(t.need, out) >= t.need.count]
    started = []
    while found := _next(able, _Room(capacity, able, {*settling, *out})):
        ticket, devices = found
        ticket.devices = devices
        slots = {one.slot for one in tickets}
        ticket.slot = next(slot for slot in range(len(tickets)) if slot not in slots)
        _charge(ticket, able)
        started.append(ticket)
    return started


class _Room:
    """What is left of the machine."""

    def __init__(
        self, capacity: HostResources, tickets: Iterable[LeaseTicket], barred: set[str]
    ) -> None:
        self._cpus, self._memory = capacity.cpus, capacity.memory
        self._taken = barred
        self._is_empty, self._is_closed = True, False
        for ticket in tickets:
            if not ticket.is_waiting:
                self.take(ticket.need, ticket.devices)

    def free(self, need: Need) -> tuple[str, ...]:
        free = (key for key in need.choices if self._taken.isdisjoint(_names(key, need)))
        return tuple(free)[: need.count]

    def fits(self, need: Need) -> bool:
        return (
            (self._is_empty if need.exclusive else not self._is_closed)
            and need.cpus <= max(self._cpus, 0)
            and need.memory <= max(self._memory, 0)
            and len(self.free(need)) == need.count
        )

    def take(self, need: Need, devices: Iterable[str]) -> None:
        self._taken.update(name for key in devices for name in _names(key, need))
        self._cpus -= need.cpus
        self._memory -= need.memory
        self._is_empty = False
        self._is_closed |= need.exclusive


def _next(
    tickets: Sequence[LeaseTicket], room: _Room
) -> tuple[LeaseTicket, tuple[str, ...]] | None:
    blocked: list[LeaseTicket] = []
    for ticket in in_order(tickets):
        # What is free is saved up for a blocked job that is due, or has a higher priority.
        while blocked and (blocked[0].is_due or blocked[0].need.priority > ticket.need.priority):
            need = blocked.pop(0).need
            room.take(need, room.free(need))
        if room.fits(ticket.need):
            return ticket, room.free(ticket.need)
        blocked.append(ticket)
    return None


def _charge(started: LeaseTicket, tickets: Sequence[LeaseTicket]) -> None:
    for older in tickets:
        if older is started:
            return
        if older.is_waiting and not older.is_due and _stands_in_way(started, older.need):
            older.overtaken += 1
            return


def _stands_in_way(started: LeaseTicket, other: Need) -> bool:
    need = started.need
    shares_host = (need.cpus and other.cpus) or (need.memory and other.memory)
    shares_device = not set(started.devices).isdisjoint(other.choices)
    return bool(need.exclusive or other.exclusive or shares_host or shares_device)


def _names(key: str, need: Need) -> tuple[str, str]:
    return key, need.aliases.get(key, key)


def _count_in(need: Need, out: Collection[str]) -> int:
    return sum(key not in out for key in need.choices)
