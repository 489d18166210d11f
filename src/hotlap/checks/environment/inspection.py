"""Makes the report: runs each probe once, side by side, and warns of parts that do not fit."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hotlap.checks.environment import probes
from hotlap.checks.environment.report import FRAMEWORKS, Accelerator, Component, EnvironmentReport

_IN_PROCESS = {"system": probes.describe_system, "shm": probes.describe_shared_memory}
MACHINE_PARTS = ("system", *probes.FROM_INVENTORY, *probes.TOOLS, "shm")
EVERYTHING = (*MACHINE_PARTS, "python", *FRAMEWORKS)
_GPU_MAKERS = {"cuda": "NVIDIA", "rocm": "AMD"}
_LEAST_SHARED_MEBIBYTES = 1024
_FIRST_WITH_MINOR_COMPATIBILITY = 11
_UNKNOWN = Component("missing")


class Inspection:
    def __init__(self, python: str | None, env: Mapping[str, str], seconds: float) -> None:
        self._python = probes.find_python(python, env)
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
        work = [self._probe(name) for name in names.difference(probes.FROM_INVENTORY)]
        if names.intersection(probes.FROM_INVENTORY):
            work.append(self._probe_devices())
        await asyncio.gather(*work)

    async def _probe(self, name: str) -> None:
        if name in _IN_PROCESS:
            self.found[name] = _IN_PROCESS[name]()
        elif name in probes.TOOLS:
            self.found[name] = await probes.probe_tool(name, self._env, self._seconds)
        else:
            found = await probes.probe_package(self._python, name, self._env, self._seconds)
            self.found[name] = found

    async def _probe_devices(self) -> None:
        from hotlap.devices.hardware import hardware_here

        seen = await asyncio.to_thread(hardware_here().described)
        self.found |= probes.describe_devices(seen)
        self._devices = tuple(Accelerator(d.kind, d.id, d.model, d.memory) for d in seen.devices)


def make_report(
    found: Mapping[str, Component], devices: tuple[Accelerator, ...]
) -> EnvironmentReport:
    components = {name: found[name] for name in (*EVERYTHING, *sorted(found)) if name in found}
    warnings = tuple(find_mismatches(components, devices))
    return EnvironmentReport(format=1, devices=devices, components=components, warnings=warnings)


def find_mismatches(
    components: Mapping[str, Component], devices: Sequence[Accelerator]
) -> Iterator[str]:
    gpus = [device.kind for device in devices if device.kind in _GPU_MAKERS]
    driver = components.get("driver", _UNKNOWN)
    for name in FRAMEWORKS:
        if warning := _framework(name, components.get(name, _UNKNOWN).facts, gpus, driver):
            yield warning
    yield from _toolkit(components.get("nvcc", _UNKNOWN), components.get("torch", _UNKNOWN))
    size = components.get("shm", _UNKNOWN).facts.get("size", "")
    if (mebibytes := _numbers(size)) and mebibytes[0] < _LEAST_SHARED_MEBIBYTES:
        yield (
            f"/dev/shm has only {size}, so data loader workers and NCCL may die of a bus error; "
            "in a container, pass --shm-size=8g or --ipc=host"
        )


def _framework(name: str, facts: Mapping[str, str], gpus: list[str], driver: Component) -> str:
    build = facts.get("build")
    if not build or facts.get("gpus", "0") != "0":  # A forward-compatibility package may serve.
        return ""
    if gpus and build not in gpus:
        return (
            f"{name} is a {build.upper()} build, so it cannot use this machine's "
            f"{_GPU_MAKERS[gpus[0]]} GPUs; install its {gpus[0].upper()} build"
        )
    needed, offered = facts.get("cuda", ""), driver.facts.get("cuda", "")
    if _is_too_old(_numbers(offered), _numbers(needed)):
        return (
            f"{name} is built for CUDA {needed}, but driver {driver.version} runs at most CUDA "
            f"{offered}; update the driver, or install a build for CUDA {offered} or older"
        )
    if build in gpus and facts.get("gpus") == "0":
        return (
            f"{name} is a {build.upper()} build but can use none of this machine's GPUs; "
            "check LD_LIBRARY_PATH, and that the driver's libraries and device files are here"
        )
    return ""


def _is_too_old(offered: tuple[int, ...], needed: tuple[int, ...]) -> bool:
    """Since CUDA 11, a driver runs every minor version of its own major version."""
    if not offered or not needed:
        return False
    depth = 1 if needed[0] >= _FIRST_WITH_MINOR_COMPATIBILITY else 2
    return offered[:depth] < needed[:depth]


def _toolkit(nvcc: Component, torch: Component) -> Iterator[str]:
    cuda = torch.facts.get("cuda", "")
    have, want = _numbers(nvcc.version)[:2], _numbers(cuda)[:2]
    if have and want and have != want:
        effect = "will not build" if have[0] != want[0] else "usually build, with a warning"
        yield (
            f"nvcc is {nvcc.version} but torch is built for CUDA {cuda}, so CUDA extensions "
            f"{effect}; point CUDA_HOME at a {cuda} toolkit"
        )


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,12}", text)))
