"""What a machine offers to the queue, and whether a job fits it. Pure."""

from collections.abc import Sequence

from msgspec import Struct, structs

from hotlap.config import Runner
from hotlap.devices.leases.queue import Capacity, LeaseTicket, Need, grant
from hotlap.devices.matching import Match, find_runner, match
from hotlap.devices.model import DeviceInventory
from hotlap.engine.spec import RunsOn
from hotlap.planning.platforms import why_unavailable


class WorkerCapacity(Struct, frozen=True):
    name: str
    system: str
    arch: str
    capacity: Capacity
    survey: DeviceInventory
    slots: int  # how many jobs it takes at once
    counts_all: bool  # whether jobs with devices count towards that
    runners: tuple[Runner, ...] = ()
    platforms: dict[str, str] = {}
    taken: tuple[str, ...] = ()  # the keys of devices that are unwell, or leased by others
    is_alone: bool = False  # Then it stands in where it can, as for `hotlap run`.
    is_draining: bool = False

    def fit(self, runs_on: RunsOn) -> Match:
        if reason := why_unavailable(runs_on, self.platforms, self.system, self.arch):
            return Match(unavailable=reason)
        runner = self._runner(runs_on)
        if runner is None and not self.is_alone and (self.runners or runs_on.group):
            return Match(unavailable=f"none of its runners has {', '.join(runs_on.names)}")
        names = [*runs_on.labels, *filter(None, [runs_on.group])]
        found = match(names, runner, self.survey, here=self.capacity)
        if found.note and not self.is_alone:
            return Match(unavailable=found.note.partition(";")[0])
        return found

    def claim(self, need: Need, held: Sequence[LeaseTicket]) -> LeaseTicket | None:
        """What the job would hold here beside the others, if there is room for it now."""
        counted = [one for one in held if self._counts(one.need)]
        if self.is_draining or (self._counts(need) and len(counted) >= self.slots):
            return None
        return next(iter(grant([*held, LeaseTicket("", need)], self.capacity, self.taken)), None)

    def save(self, need: Need, held: Sequence[LeaseTicket]) -> LeaseTicket:
        """Stands for a job that has no room yet, and keeps from others what it could use so far."""
        busy = {*self.taken, *(key for one in held for key in one.devices)}
        free = [key for key in need.choices if key not in busy]
        return LeaseTicket("", need, slot=-1, devices=tuple(free[: need.count]))

    def _counts(self, need: Need) -> bool:
        return self.counts_all or not need.count

    def _runner(self, runs_on: RunsOn) -> Runner | None:
        """In a fleet, as on GitHub, every runner also has the labels of its system."""
        implied = () if self.is_alone else ("self-hosted", self.system, self.arch)
        runners = [structs.replace(one, labels=(*one.labels, *implied)) for one in self.runners]
        return find_runner(runners, runs_on.labels, runs_on.group)
