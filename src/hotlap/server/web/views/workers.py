"""The workers as people see them. A runner's environment stays out: it may hold credentials."""

from typing import Literal

from msgspec import Struct

from hotlap.devices.model import Device, Reading
from hotlap.server.web.dependencies import AppState
from hotlap.store.server.activity import PlacedJob, placed_jobs
from hotlap.worker.capacity import WorkerCapacity


class DeviceView(Struct, frozen=True):
    kind: str
    id: str
    model: str
    memory: int
    used_memory: int | None
    utilisation: int | None
    state: Literal["free", "busy", "taken"]  # taken: unwell, or leased outside the server
    fault: str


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


def describe_workers(app: AppState) -> list[WorkerView]:
    placed = placed_jobs(app.database)
    return [
        _worker(worker, [one for one in placed if one.worker == name])
        for name, worker in sorted(app.service.scheduler.workers.items())
    ]


def _worker(worker: WorkerCapacity, jobs: list[PlacedJob]) -> WorkerView:
    reserved = {key for job in jobs for key in job.claim.devices}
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
        devices=[_device(device, worker, reserved) for device in worker.survey.devices],
        jobs=[JobView(one.run, one.job, one.name, one.started) for one in jobs],
        trouble=worker.trouble,
    )


def _device(device: Device, worker: WorkerCapacity, reserved: set[str]) -> DeviceView:
    reading, is_taken = device.reading or Reading(), device.key in worker.taken
    return DeviceView(
        kind=device.kind,
        id=device.id,
        model=device.model,
        memory=device.memory,
        used_memory=reading.used_memory,
        utilisation=reading.utilisation,
        state="busy" if device.key in reserved else "taken" if is_taken else "free",
        fault=reading.fault,
    )
