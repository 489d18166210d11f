"""Finds the GPU of Apple silicon, which PyTorch calls MPS."""

import contextlib
import os
import platform
from collections.abc import Mapping

from hotlap.devices.model import Device
from hotlap.devices.probes import drivers
from hotlap.devices.probes.result import ProbedDevice, ProbeError, ProbeResult


def probe(env: Mapping[str, str]) -> ProbeResult:
    if platform.system() != "Darwin" or platform.machine() != "arm64":
        return ProbeResult()
    model = ""
    if tool := drivers.find("sysctl", env):
        with contextlib.suppress(ProbeError):  # The GPU is there whatever its name.
            model = drivers.run(tool, "-n", "machdep.cpu.brand_string", env=env, parse=str.strip)
    unified_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return ProbeResult(
        (ProbedDevice(Device("mps", "0", 0, model or "Apple silicon", unified_memory), 0),)
    )
