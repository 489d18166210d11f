"""The workers as people see them. A runner's environment stays out: it may hold credentials."""

from typing import Literal

from msgspec import Struct

from hotlap.devices.model import Device, Reading
from hotlap.server.service import Service, WorkerState
from hotlap.store.server.attempts import Attempt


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


def describe_workers(service: Service) -> list[WorkerView]:
    return [_worker(service, state) for state in service.workers()]


def _worker(service: Service, state: WorkerState) -> WorkerView:
    offer = state.offer
    return WorkerView(
        name=offer.name,
        system=offer.system,
        arch=offer.arch,
        cpus=offer.capacity.cpus,
        memory=offer.capacity.memory,
        slots=offer.slots,
        is_draining=offer.is_draining,
        labels=list(dict.fromkeys(label for one in offer.runners for label in one.labels)),
        groups=list(dict.fromkeys(one.group for one in offer.runners if one.group)),
        devices=[_device(device, state) for device in offer.survey.devices],
        jobs=[_job(service, attempt) for attempt in state.attempts],
    )


def _device(device: Device, worker: WorkerState) -> DeviceView:
    reading, is_taken = device.reading or Reading(), device.key in worker.offer.taken
    return DeviceView(
        kind=device.kind,
        id=device.id,
        model=device.model,
        memory=device.memory,
        used_memory=reading.used_memory,
        utilisation=reading.utilisation,
        state="busy" if device.key in worker.reserved else "taken" if is_taken else "free",
        fault=reading.fault,
    )


def _job(service: Service, attempt: Attempt) -> JobView:
    query = "SELECT name FROM jobs WHERE run = ? AND number = ?"
    name = service.database.value(query, attempt.run, attempt.job)
    return JobView(attempt.run, attempt.job, name or "", attempt.started)
