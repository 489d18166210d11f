"""Finds parts of an environment that work alone and not together."""

import re
from collections.abc import Iterator, Mapping, Sequence

from hotlap.checks.environment.report import FRAMEWORKS, Accelerator, Component

_GPU_MAKERS = {"cuda": "NVIDIA", "rocm": "AMD"}
_LEAST_SHARED_MEBIBYTES = 1024
_FIRST_WITH_MINOR_COMPATIBILITY = 11
_UNKNOWN = Component("missing")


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
