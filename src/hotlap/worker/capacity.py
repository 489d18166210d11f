"""What a machine can run: whether a job's labels fit it, and whether it has room for the job."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Self

from msgspec import Struct, structs

from hotlap.config import Runner
from hotlap.devices.hardware import Hardware, capacity
from hotlap.devices.leases.queue import LeaseSummary, LeaseTicket, Need, grant
from hotlap.devices.matching import Match, find_runner, match
from hotlap.devices.model import DeviceInventory, HostResources
from hotlap.engine.spec import RunsOn
from hotlap.planning.platforms import ARCH, OS, why_unavailable

# Jobs wait on downloads and on each other, so even a small machine runs several.
_USUAL_SLOTS = max(4, os.cpu_count() or 1)
_CLEARING_SECONDS = 60


class DeviceNow(Struct, frozen=True):
    used_memory: int | None
    utilisation: int | None
    problem: str  # why it cannot be used
    holder: LeaseSummary | None  # of a lease that is not this worker's


class WorkerCapacity(Struct, frozen=True):
    name: str
    system: str
    arch: str
    capacity: HostResources
    survey: DeviceInventory
    slots: int  # how many jobs it takes at once
    counts_all: bool  # whether jobs with devices count towards that
    runners: tuple[Runner, ...] = ()
    platforms: dict[str, str] = {}
    taken: tuple[str, ...] = ()  # the keys of devices that are unhealthy, or leased by others
    is_alone: bool = False  # With no other machine to wait for, it stands in where it can.
    is_draining: bool = False
    cpu: bool | None = None  # `--cpu`, where the user can give that
    trouble: str = ""  # why the machine is unwell, and takes no job
    now: dict[str, DeviceNow] = {}  # by the device's key
    kept: tuple[tuple[int, int], ...] = ()  # the run and number of each failed job that it keeps
    pool: str = ""  # that it was started for; the server says this
    ends_at: float | None = None  # when its allocation does

    @classmethod
    def here(
        cls,
        hardware: Hardware,
        runners: Sequence[Runner] = (),
        platforms: Mapping[str, str] = {},
        concurrent_jobs: int | None = None,
        cpu: bool | None = None,
    ) -> Self:
        """A limit that is given counts every job. The usual one leaves out those with devices."""
        return cls(
            name=os.uname().nodename,
            system=OS,
            arch=ARCH,
            capacity=capacity(),
            survey=hardware.found,
            slots=concurrent_jobs or _USUAL_SLOTS,
            counts_all=concurrent_jobs is not None,
            runners=tuple(structs.replace(one, env={}) for one in runners),  # That may be secret.
            platforms=dict(platforms),
            is_alone=True,
            cpu=cpu,
        )

    def fit(self, runs_on: RunsOn) -> Match:
        if reason := why_unavailable(runs_on, self.platforms, self.system, self.arch):
            return Match(unavailable=reason)
        runner = self._runner(runs_on)
        if runner is None and not self.is_alone and (self.runners or runs_on.group):
            return Match(unavailable=f"none of its runners has {', '.join(runs_on.names)}")
        names = [*runs_on.labels, *filter(None, [runs_on.group])]
        found = match(names, runner, self.survey, cpu=bool(self.cpu), here=self.capacity)
        if found.note and not self.is_alone:
            return Match(unavailable=found.note.partition(";")[0])
        if found.lacks_devices and self.cpu is not None:
            advice = "to try without, use --cpu"
            return structs.replace(found, unavailable=f"{found.unavailable}; {advice}")
        return found

    def outlasts(self, seconds: float) -> bool:
        """Whether a job with that time limit would end, and be cleared away, before it does."""
        return self.ends_at is None or time.time() + seconds + _CLEARING_SECONDS < self.ends_at

    def claim(self, need: Need, held: Sequence[LeaseTicket]) -> LeaseTicket | None:
        """What the job would hold here beside the others, if there is room for it now."""
        counted = [one for one in held if self.takes_slot(one.need)]
        is_full = self.takes_slot(need) and len(counted) >= self.slots
        if self.is_draining or self.trouble or is_full:
            return None
        return next(iter(grant([*held, LeaseTicket("", need)], self.capacity, self.taken)), None)

    def reserve(self, need: Need, held: Sequence[LeaseTicket]) -> LeaseTicket:
        """Stands for a job that has no room yet, and keeps from others what it could use so far."""
        busy = {*self.taken, *(key for one in held for key in one.devices)}
        free = [key for key in need.choices if key not in busy]
        return LeaseTicket("", need, slot=-1, devices=tuple(free[: need.count]))

    def takes_slot(self, need: Need) -> bool:
        return self.counts_all or not need.count

    def _runner(self, runs_on: RunsOn) -> Runner | None:
        """In a fleet, as on GitHub, every runner also has the labels of its system."""
        implied = () if self.is_alone else ("self-hosted", self.system, self.arch)
        runners = [structs.replace(one, labels=(*one.labels, *implied)) for one in self.runners]
        return find_runner(runners, runs_on.labels, runs_on.group)
