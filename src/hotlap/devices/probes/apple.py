"""Finds the GPU of Apple silicon, which PyTorch calls MPS."""

import contextlib
import os
import platform
from collections.abc import Mapping

from hotlap.devices.model import Device
from hotlap.devices.probes import drivers
from hotlap.devices.probes.drivers import ProbedDevice, ProbeError, VendorReport


def probe(env: Mapping[str, str]) -> VendorReport:
    if platform.system() != "Darwin" or platform.machine() != "arm64":
        return VendorReport()
    model = ""
    if tool := drivers.find("sysctl", env):
        with contextlib.suppress(ProbeError):  # The GPU is there whatever its name.
            model = drivers.run(tool, "-n", "machdep.cpu.brand_string", env=env, parse=str.strip)
    unified_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    device = Device("mps", "0", 0, model or "Apple silicon", unified_memory)
    return VendorReport((ProbedDevice(device, 0),))
