"""The devices that this process may lease: the machine's, or those of the lease it runs in."""

import asyncio
import os
import time
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hotlap.common.errors import HotlapError
from hotlap.config import DeclaredDevice, load_settings
from hotlap.devices.discovery import find_devices
from hotlap.devices.model import Device, DeviceInventory, HostResources
from hotlap.devices.visible import still_listed

LEASE_VARIABLE = "HOTLAP_LEASE"


def describe_lease(devices: Sequence[Device]) -> str:
    """The value of LEASE_VARIABLE."""
    return msgspec.json.encode([replace(device, reading=None) for device in devices]).decode()


@cache
def capacity() -> HostResources:
    """The machine's, or the part of it that Slurm has allocated."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    cpus = os.cpu_count() or 1
    if allocated := _from_slurm("CPUS_ON_NODE"):
        megabytes = _from_slurm("MEM_PER_NODE") or allocated * _from_slurm("MEM_PER_CPU")
        return HostResources(allocated, megabytes << 20 or memory)
    return HostResources(cpus, memory)


def _from_slurm(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


class Hardware:
    def __init__(self, declared: Sequence[DeclaredDevice]) -> None:
        self._declared = declared
        self._latest = (-float("inf"), DeviceInventory())
        self._looking = asyncio.Lock()

    @cached_property
    def found(self) -> DeviceInventory:
        """As it was when first asked for."""
        if not (lease := os.environ.get(LEASE_VARIABLE)):
            return find_devices(self._declared, os.environ)
        try:
            leased = msgspec.json.decode(lease, type=tuple[Device, ...])
        except msgspec.DecodeError:
            raise HotlapError(f"{LEASE_VARIABLE} is not as Hotlap set it; unset it") from None
        # No readings: the outer job may be using them itself, and would be waited for in vain.
        nodes = tuple(node for device in leased for node in device.nodes)
        return DeviceInventory(still_listed(leased, os.environ), nodes)

    def described(self) -> DeviceInventory:
        """With the drivers' versions, which a lease does not pass on."""
        if not os.environ.get(LEASE_VARIABLE):
            return self.found
        return replace(find_devices((), os.environ), devices=self.found.devices)

    @property
    def has_probes(self) -> bool:
        return any(device.reading for device in self.found.devices)

    async def look(self, max_age: float = 0) -> dict[str, Device]:
        """The devices as they are now, by key. Those who ask at one time share one look."""
        oldest = time.monotonic() - max_age
        async with self._looking:
            if self.has_probes and self._latest[0] < oldest:
                began = time.monotonic()
                inventory = await asyncio.to_thread(find_devices, self._declared, os.environ)
                self._latest = (began, inventory)
        latest = self._latest[1] if self.has_probes else self.found
        # A declared device is always listed, but loses its reading when its card is gone.
        probed = {device.key for device in self.found.devices if device.reading}
        return {one.key: one for one in latest.devices if one.reading or one.key not in probed}


def hardware_here() -> Hardware:
    """By the settings of the repository around the current folder, if there is one."""
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    return Hardware(load_settings(root).devices)
