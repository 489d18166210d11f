"""What a pool's workers would be like, and how many of them the waiting jobs need."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from hotlap.config import Runner
from hotlap.devices.leases.queue import LeaseTicket
from hotlap.devices.model import Device, DeviceInventory, HostResources
from hotlap.engine.spec import RunsOn
from hotlap.planning.platforms import ARCH
from hotlap.server.pool_settings import PoolSettings
from hotlap.store.server.queue import QueuedJob
from hotlap.store.server.worker_requests import WorkerRequest
from hotlap.worker.capacity import WorkerCapacity

_SPARE_SECONDS = 3 * 60  # for a worker to start, and to clear its last job away


class WorkerPoolStatus(Struct, frozen=True):
    name: str
    labels: tuple[str, ...]
    max_workers: int
    workers: dict[str, str] = {}  # each that was asked for, with what it does or waits for
    reason: str = "asking for one"  # why a job that needs a new worker waits
    failures: list[WorkerRequest] = []


class WorkerPool:
    def __init__(self, settings: PoolSettings) -> None:
        self.settings = settings
        self.status = WorkerPoolStatus(settings.name, settings.labels, settings.max_workers)
        devices = tuple(
            Device(settings.kind, str(number), number, settings.model, settings.device_memory)
            for number in range(settings.devices)
        )
        self.worker = WorkerCapacity(
            name=settings.name,
            system="Linux",
            arch=ARCH,
            capacity=HostResources(sys.maxsize, sys.maxsize),
            survey=DeviceInventory(devices),
            slots=settings.slots,
            counts_all=True,
            runners=(Runner(settings.labels),),
        )

    def why_unfit(self, runs_on: RunsOn, seconds: float) -> str:
        limit = self.settings.time_limit
        if limit and seconds + _SPARE_SECONDS > 60 * limit:
            fix = f"give the job a timeout-minutes of {limit - _SPARE_SECONDS // 60} or less"
            return self.worker.fit(runs_on).unavailable or f"its workers end too soon; {fix}"
        return self.worker.fit(runs_on).unavailable


def workers_needed(
    pools: Sequence[WorkerPool], room: Mapping[str, int], jobs: Iterable[tuple[QueuedJob, int]]
) -> dict[str, int]:
    """By pool, when it may have `room` more. Each job goes to the first that can take it."""
    planned: dict[str, list[list[LeaseTicket]]] = {pool.settings.name: [] for pool in pools}
    for job, count in jobs:
        left = count
        for pool in (one for one in pools if not one.why_unfit(job.runs_on, job.seconds)):
            need, workers = pool.worker.fit(job.runs_on).need, planned[pool.settings.name]
            for number in range(room[pool.settings.name]):
                if not left:
                    break
                if number == len(workers):
                    workers.append([])
                while left and (claim := pool.worker.claim(need, workers[number])):
                    workers[number].append(claim)
                    left -= 1
    return {name: len(workers) for name, workers in planned.items()}
