"""Describes the machine itself: its system, devices, drivers and shared memory."""

import contextlib
import os
import platform
from collections import Counter

from hotlap.checks.environment.report import Component
from hotlap.devices.model import Device, DeviceInventory

FROM_INVENTORY = ("devices", "driver")


def describe_system() -> Component:
    name = platform.system()
    with contextlib.suppress(OSError):
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    libc = " ".join(platform.libc_ver()).strip()
    facts = {"name": name, "architecture": platform.machine(), "libc": libc}
    return Component("ok", platform.release(), {key: text for key, text in facts.items() if text})


def describe_shared_memory() -> Component:
    try:
        found = os.statvfs("/dev/shm")
    except OSError:
        return Component("missing")
    return Component("ok", facts={"size": f"{found.f_blocks * found.f_frsize >> 20} MiB"})


def describe_devices(inventory: DeviceInventory) -> dict[str, Component]:
    """Devices are counted by model, so that another lease of the same cards is no difference."""
    models = Counter(_model(device) for device in inventory.devices)
    facts = {"models": "; ".join(f"{count} x {name}" for name, count in sorted(models.items()))}
    count, trouble = str(len(inventory.devices)), "; ".join(inventory.warnings)
    others = dict(inventory.versions)
    driver = others.pop("nvidia", "") or others.pop("amdgpu", "")
    return {
        "devices": Component("ok", count, facts, trouble)
        if inventory.devices
        else Component("missing", remark=trouble),
        "driver": Component("ok", driver, others) if inventory.versions else Component("missing"),
    }


def _model(device: Device) -> str:
    memory = f", {device.memory / (1 << 30):.0f} GiB" if device.memory else ""
    return f"{device.model or 'unnamed'} ({device.kind}{memory})"
