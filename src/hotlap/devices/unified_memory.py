"""Loads nvidia-uvm, the kernel module that the first CUDA program after a reboot asks for.

libcuda does that through the setuid nvidia-modprobe, which has no power in a user namespace.
"""

import os
import sys
from collections.abc import Sequence

from hotlap.devices.model import Device
from hotlap.devices.probes import drivers
from hotlap.devices.probes.drivers import ProbeError

_NODE = "/dev/nvidia-uvm"
_START_CUDA = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"


def is_needed(lease: Sequence[Device]) -> bool:
    has_cuda = any(device.kind == "cuda" for device in lease)
    return has_cuda and drivers.exists("/dev/nvidiactl") and not drivers.exists(_NODE)


def load(lease: Sequence[Device]) -> str:
    """Starts CUDA once on the machine itself. Gives a warning if that did not load the module."""
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(device.id for device in lease)}
    try:
        drivers.run(sys.executable, "-I", "-S", "-c", _START_CUDA, env=env, parse=str)
    except ProbeError:
        return "CUDA did not start outside the sandbox; look for driver errors in dmesg"
    fix = "have root run `nvidia-modprobe -u -c=0`, and again after each reboot"
    return "" if drivers.exists(_NODE) else f"{_NODE} is missing, so CUDA cannot start; {fix}"
