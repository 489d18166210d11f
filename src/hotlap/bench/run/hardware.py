"""Finds the device that a cell needs, and names the hardware that it ran on."""

import contextlib
import functools
import os
import platform
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from hotlap.bench.suite.model import Task
from hotlap.config import Runner
from hotlap.devices import visible
from hotlap.devices.hardware import LEASE_VARIABLE, describe_lease, hardware_here
from hotlap.devices.leases.folder import FOLDER_VARIABLE
from hotlap.devices.leases.pool import Lease
from hotlap.devices.matching import Match, match
from hotlap.devices.model import DeviceInventory


def with_skips(tasks: Sequence[Task]) -> list[Task]:
    """Marks those whose device this machine lacks."""
    devices = {task.cell.device for task in tasks} - {"cpu"}
    survey = hardware_here().found if devices else DeviceInventory()
    lacks = {device: match_device(device, survey).unavailable for device in devices}
    return [replace(task, skip=task.skip or lacks.get(task.cell.device, "")) for task in tasks]


def match_device(device: str, survey: DeviceInventory) -> Match:
    """The processor is everyone's, so a cell has it alone only if it has the whole machine."""
    if device == "cpu":
        return match((), Runner(devices=0, exclusive=True), survey)
    kinds = {one.kind for one in survey.devices}
    is_amd = device == "cuda" and "cuda" not in kinds and "rocm" in kinds  # PyTorch's name for it
    return match((), Runner(devices=1, kind="rocm" if is_amd else device), survey)


def lease_variables(lease: Lease, scratch: Path) -> dict[str, str]:
    """With a pool of its own, so that a cell that calls Hotlap does not wait for itself."""
    return visible.variables(lease.devices, alone=False) | {
        LEASE_VARIABLE: describe_lease(visible.as_listed(lease.devices, alone=False)),
        FOLDER_VARIABLE: str(scratch / "leases"),
    }


def hardware_name(lease: Lease, env: Mapping[str, str], task: Task) -> str:
    if lease.devices:
        return lease.devices[0].model or lease.devices[0].kind
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    threads = env.get("OMP_NUM_THREADS") or str(cores)
    clock = ", CPU time" if task.options.clock == "cpu" and task.source.kind != "command" else ""
    return f"{_processor()}, {threads} {'thread' if threads == '1' else 'threads'}{clock}"


@functools.cache
def _processor() -> str:
    with contextlib.suppress(OSError):
        if sys.platform == "darwin":
            asked = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.run(asked, capture_output=True, text=True, check=False).stdout.strip()
        listed = Path("/proc/cpuinfo").read_text()
        if found := re.search(r"(?m)^(?:model name|CPU part)\s*: (.+)", listed):
            return " ".join(found[1].split())
    return platform.machine()
