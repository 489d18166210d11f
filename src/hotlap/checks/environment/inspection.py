"""Runs the probes that are asked for, side by side and each once, and makes the report."""

import asyncio
from collections.abc import Iterable, Mapping

from hotlap.checks.environment import host, toolchain
from hotlap.checks.environment.mismatches import find_mismatches
from hotlap.checks.environment.packages import find_python, probe_package
from hotlap.checks.environment.report import FRAMEWORKS, Accelerator, Component, EnvironmentReport

_TOOLS = {
    "nvcc": toolchain.probe_nvcc,
    "hipcc": toolchain.probe_hipcc,
    "cc": toolchain.probe_cc,
    "cxx": toolchain.probe_cxx,
    "openmp": toolchain.probe_openmp,
}
_IN_PROCESS = {"system": host.describe_system, "shm": host.describe_shared_memory}
MACHINE_PARTS = ("system", *host.FROM_INVENTORY, *_TOOLS, "shm")
EVERYTHING = (*MACHINE_PARTS, "python", *FRAMEWORKS)


class Inspection:
    def __init__(self, python: str | None, env: Mapping[str, str], seconds: float) -> None:
        self._python = find_python(python, env)
        self._env = env
        self._seconds = seconds
        self._devices: tuple[Accelerator, ...] = ()
        self.found: dict[str, Component] = {}

    def probe(self, names: Iterable[str]) -> None:
        """A name that is not in EVERYTHING is that of a Python distribution."""
        asyncio.run(self._probe_all(set(names) - self.found.keys()))

    def report(self) -> EnvironmentReport:
        return make_report(self.found, self._devices)

    async def _probe_all(self, names: set[str]) -> None:
        work = [self._probe(name) for name in names.difference(host.FROM_INVENTORY)]
        if names.intersection(host.FROM_INVENTORY):
            work.append(self._probe_devices())
        await asyncio.gather(*work)

    async def _probe(self, name: str) -> None:
        if name in _IN_PROCESS:
            self.found[name] = _IN_PROCESS[name]()
        elif name in _TOOLS:
            self.found[name] = await _TOOLS[name](self._env, self._seconds)
        else:
            self.found[name] = await probe_package(self._python, name, self._env, self._seconds)

    async def _probe_devices(self) -> None:
        from hotlap.devices.hardware import hardware_here

        seen = await asyncio.to_thread(hardware_here().described)
        self.found |= host.describe_devices(seen)
        self._devices = tuple(Accelerator(d.kind, d.id, d.model, d.memory) for d in seen.devices)


def make_report(
    found: Mapping[str, Component], devices: tuple[Accelerator, ...]
) -> EnvironmentReport:
    components = {name: found[name] for name in (*EVERYTHING, *sorted(found)) if name in found}
    warnings = tuple(find_mismatches(components, devices))
    return EnvironmentReport(format=1, devices=devices, components=components, warnings=warnings)
