"""The connected workers, with what is known of which jobs fit each, and have room there.

Matching every kind of job to a thousand workers afresh would take longer than jobs take to arrive.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from hotlap.devices.leases.queue import LeaseTicket, Need
from hotlap.engine.spec import RunsOn
from hotlap.worker.capacity import WorkerCapacity

T = TypeVar("T")
_MOST_KINDS = 1000


@dataclass
class _Full:
    """The kinds of job that had no room on a worker while it held these tickets."""

    held: Sequence[LeaseTicket]
    kinds: set[RunsOn] = field(default_factory=set)


class ConnectedWorkers:
    """One thread changes it. Pages read from others, so what they see is only ever replaced."""

    def __init__(self) -> None:
        self.by_name: dict[str, WorkerCapacity] = {}
        self._needs: dict[RunsOn, dict[str, Need]] = {}
        self._full: dict[str, _Full] = {}

    def update(self, worker: WorkerCapacity) -> bool:
        """Whether that may let a job start."""
        name, before = worker.name, self.by_name.get(worker.name)
        self.by_name = self.by_name | {name: worker}
        if before and replace(before, now=worker.now) == worker:
            return False
        self._full.pop(name, None)
        self._needs = {kind: _with(needs, worker, kind) for kind, needs in self._needs.items()}
        return True

    def withdraw(self, name: str) -> None:
        self._full.pop(name, None)
        self._needs = {kind: _without(needs, name) for kind, needs in self._needs.items()}
        self.by_name = _without(self.by_name, name)

    def learn(self, kind: RunsOn) -> None:
        if kind not in self._needs:
            known = self._needs if len(self._needs) < _MOST_KINDS else {}
            self._needs = known | {kind: self._match(kind)}

    def needs(self, kind: RunsOn, seconds: float) -> dict[str, Need]:
        """What a job would take on each worker that fits it, and would outlast it."""
        workers, known = self.by_name, self._needs.get(kind)
        needs = self._match(kind) if known is None else known
        return {
            n: need for n, need in needs.items() if n in workers and workers[n].outlasts(seconds)
        }

    def claim(
        self, name: str, kind: RunsOn, need: Need, held: Sequence[LeaseTicket]
    ) -> LeaseTicket | None:
        if (full := self._full.get(name)) is None or full.held != held:
            full = self._full[name] = _Full(list(held))
        if kind in full.kinds:
            return None
        if (claim := self.by_name[name].claim(need, held)) is None:
            full.kinds.add(kind)
        return claim

    def _match(self, kind: RunsOn) -> dict[str, Need]:
        matches = ((name, worker.fit(kind)) for name, worker in self.by_name.items())
        return {name: match.need for name, match in matches if not match.unavailable}


def _with(needs: dict[str, Need], worker: WorkerCapacity, kind: RunsOn) -> dict[str, Need]:
    match = worker.fit(kind)
    return _without(needs, worker.name) if match.unavailable else needs | {worker.name: match.need}


def _without(by_name: dict[str, T], name: str) -> dict[str, T]:
    return {key: one for key, one in by_name.items() if key != name} if name in by_name else by_name
