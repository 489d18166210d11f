"""Measures how much of its devices a job uses."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

from msgspec import Struct

from hotlap.devices.hardware import Hardware
from hotlap.devices.model import Device, Reading
from hotlap.events import DeviceUse

_SAMPLE_SECONDS = 0.5
_DRIVERS = {"cuda": "nvidia", "rocm": "amdgpu"}  # by kind of device


@contextlib.asynccontextmanager
async def measured(
    hardware: Hardware, devices: Sequence[Device], report: Callable[[list[DeviceUse]], None]
) -> AsyncIterator[None]:
    """Reports the devices when the block begins, and with their figures when it ends."""
    if not devices:
        yield
        return
    versions = hardware.found.versions
    tallies = [_Tally(one, versions.get(_DRIVERS.get(one.kind, ""), "")) for one in devices]

    async def sample() -> None:
        while any(device.reading for device in devices):
            await asyncio.sleep(_SAMPLE_SECONDS)
            now = await hardware.look(_SAMPLE_SECONDS)
            for tally in tallies:
                if (seen := now.get(tally.device.key)) and seen.reading:
                    tally.add(seen.reading)

    report([tally.use() for tally in tallies])
    sampler = asyncio.create_task(sample())
    try:
        yield
    finally:
        sampler.cancel()
        report([tally.use() for tally in tallies])


class _Tally(Struct):
    device: Device
    _driver: str
    _peak_memory: int | None = None
    _utilisations: list[int] = []

    def add(self, reading: Reading) -> None:
        if reading.used_memory is not None:
            self._peak_memory = max(self._peak_memory or 0, reading.used_memory)
        if reading.utilisation is not None:
            self._utilisations.append(reading.utilisation)

    def use(self) -> DeviceUse:
        device, seen = self.device, self._utilisations
        mean = round(sum(seen) / len(seen)) if seen else None
        peak = max(seen, default=None)
        figures = (self._peak_memory, peak, mean)
        return DeviceUse(device.kind, device.id, device.model, *figures, self._driver)
