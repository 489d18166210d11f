"""The pool as it is now: each device's health and holder, and the queue."""

from msgspec import Struct

from hotlap.devices.hardware import Hardware
from hotlap.devices.health import fault_of, why_unusable
from hotlap.devices.leases.folder import LeaseFolder
from hotlap.devices.leases.queue import LeaseSummary, in_order
from hotlap.devices.model import Device, Reading


class DeviceStatus(Struct, frozen=True):
    kind: str
    id: str
    model: str
    memory: int
    used_memory: int | None
    utilisation: int | None
    healthy: bool
    reason: str  # why it is out of the pool
    holder: LeaseSummary | None


class PoolStatus(Struct, frozen=True):
    devices: list[DeviceStatus]
    queue: list[LeaseSummary]
    warnings: list[str]


def read_status(hardware: Hardware, folder: LeaseFolder) -> PoolStatus:
    found = hardware.found
    with folder.edit() as table:
        holders = {key: ticket.summary for ticket in table.tickets for key in ticket.devices}
    devices = [_status(device, holders.get(device.key)) for device in found.devices]
    gone = table.troubles.keys() - {device.key for device in found.devices}
    for kind, _, name in (key.partition(":") for key in sorted(gone)):
        if (reason := table.troubles[f"{kind}:{name}"].reason) == fault_of(None):
            devices.append(DeviceStatus(kind, name, "", 0, None, None, False, reason, None))
    return PoolStatus(
        devices, [one.summary for one in in_order(table.tickets)], list(found.warnings)
    )


def _status(device: Device, holder: LeaseSummary | None) -> DeviceStatus:
    reason = fault_of(device) if holder else why_unusable(device)
    reading = device.reading or Reading()
    return DeviceStatus(
        kind=device.kind,
        id=device.id,
        model=device.model,
        memory=device.memory,
        used_memory=reading.used_memory,
        utilisation=reading.utilisation,
        healthy=not reason,
        reason=reason,
        holder=holder,
    )
