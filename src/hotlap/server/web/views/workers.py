"""The workers as people see them. A runner's environment stays out: it may hold credentials."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from hotlap.devices.model import Device
from hotlap.server.scheduling.scheduler import Waiting
from hotlap.server.web.dependencies import AppState
from hotlap.store.server.activity import PlacedJob, local_waits, placed_jobs
from hotlap.store.usage import DeviceJob, jobs_on_devices
from hotlap.worker.capacity import DeviceNow, WorkerCapacity

_DAY = 24 * 60 * 60
_UNKNOWN = DeviceNow(None, None, "", None)


class DeviceHolder(Struct, frozen=True):
    name: str
    since: float
    user: str = ""  # on the worker's machine, for a lease outside the server
    run: int | None = None
    job: int | None = None


class DevicePeriod(Struct, frozen=True):
    run: int
    job: int
    name: str
    started: float
    finished: float | None
    mean_utilisation: int | None


class DeviceView(Struct, frozen=True):
    kind: str
    id: str
    model: str
    memory: int
    used_memory: int | None
    utilisation: int | None
    state: Literal["free", "busy", "taken"]  # taken: unwell, or leased outside the server
    fault: str
    holder: DeviceHolder | None
    periods: list[DevicePeriod]  # the jobs that had it in the last day


class JobView(Struct, frozen=True):
    run: int
    job: int
    name: str
    started: float


class WorkerView(Struct, frozen=True):
    name: str
    system: str
    arch: str
    cpus: int
    memory: int
    slots: int
    is_draining: bool
    labels: list[str]
    groups: list[str]
    devices: list[DeviceView]
    jobs: list[JobView]
    trouble: str  # why it is unwell, and takes no job

    @property
    def state(self) -> str:
        return "unwell" if self.trouble else "draining" if self.is_draining else "ready"


class DayAxis:
    """The last day, in percent."""

    def __init__(self) -> None:
        self._now = time.time()

    def span(self, period: DevicePeriod) -> tuple[float, float]:
        """Its left edge and its width."""
        start, end = max(period.started, self._now - _DAY), period.finished or self._now
        return 100 - 100 * (self._now - start) / _DAY, 100 * max(end - start, 0) / _DAY

    def share(self, periods: list[DevicePeriod]) -> int:
        return round(sum(self.span(one)[1] for one in periods))


def whole_queue(app: AppState, run: int | None = None) -> list[Waiting]:
    """With what waits in local runs."""
    local = (
        Waiting(of_run, job, name, (), since, reason)
        for of_run, job, name, since, reason in local_waits(app.database, run)
    )
    return sorted([*app.service.waiting(run), *local], key=lambda one: one.since)


def describe_workers(app: AppState, part: slice = slice(None)) -> list[WorkerView]:
    """In the order of their names."""
    workers = sorted(app.service.scheduler.workers.items())[part]
    names, placed, used = [name for name, _ in workers], defaultdict(list), defaultdict(list)
    for job in placed_jobs(app.database, names):
        placed[job.worker].append(job)
    is_alone = any(worker.is_alone for _, worker in workers)
    for use in jobs_on_devices(app.database, time.time() - _DAY, None if is_alone else names):
        used[use.worker].append(use)
    return [
        _worker(worker, placed[name], used[name] + (used[None] if worker.is_alone else []))
        for name, worker in workers
    ]


class FleetTotals(NamedTuple):
    workers: int
    devices: int
    free_devices: int
    running: int


def fleet_totals(app: AppState) -> FleetTotals:
    workers, claims = app.service.scheduler.workers.values(), app.service.attempts.claims()
    held = (
        {key for one in claims.get(worker.name, ()) for key in one.devices} for worker in workers
    )
    used = sum(len(keys.union(worker.taken)) for keys, worker in zip(held, workers, strict=True))
    devices = sum(len(worker.survey.devices) for worker in workers)
    return FleetTotals(len(workers), devices, devices - used, sum(map(len, claims.values())))


def _worker(worker: WorkerCapacity, jobs: list[PlacedJob], used: list[DeviceJob]) -> WorkerView:
    periods = defaultdict(list)
    for job in used:
        for one in job.devices:
            times = (job.started, job.finished, one.mean_utilisation)
            periods[one.kind, one.id].append(DevicePeriod(job.run, job.job, job.name, *times))
    # Once a job has its lease, that says which devices it has, and not what was reserved for it.
    begun = {(one.run, one.job) for one in used}
    reserved = {
        k: job for job in jobs if (job.run, job.job) not in begun for k in job.claim.devices
    }
    return WorkerView(
        name=worker.name,
        system=worker.system,
        arch=worker.arch,
        cpus=worker.capacity.cpus,
        memory=worker.capacity.memory,
        slots=worker.slots,
        is_draining=worker.is_draining,
        labels=list(dict.fromkeys(label for one in worker.runners for label in one.labels)),
        groups=list(dict.fromkeys(one.group for one in worker.runners if one.group)),
        devices=[
            _device(one, worker, reserved, periods[one.kind, one.id])
            for one in worker.survey.devices
        ],
        jobs=[JobView(one.run, one.job, one.name, one.started) for one in jobs],
        trouble=worker.trouble,
    )


def _device(
    device: Device,
    worker: WorkerCapacity,
    reserved: Mapping[str, PlacedJob],
    periods: list[DevicePeriod],
) -> DeviceView:
    now, is_taken = worker.now.get(device.key, _UNKNOWN), device.key in worker.taken
    holder = None
    if job := next((one for one in periods if one.finished is None), reserved.get(device.key)):
        user = now.holder.user if now.holder else ""
        holder = DeviceHolder(job.name, job.started, user, job.run, job.job)
    elif now.holder:
        holder = DeviceHolder(now.holder.name, now.holder.since, now.holder.user)
    return DeviceView(
        kind=device.kind,
        id=device.id,
        model=device.model,
        memory=device.memory,
        used_memory=now.used_memory,
        utilisation=now.utilisation,
        state="taken" if is_taken else "busy" if holder else "free",
        fault=now.problem,
        holder=holder,
        periods=periods,
    )
