"""Describes the machine itself: its system, devices, drivers and shared memory."""

import contextlib
import os
import platform
from collections import Counter

from hotlap.checks.environment.report import ProbeResult
from hotlap.devices.model import Device, DeviceInventory

FROM_SURVEY = ("devices", "driver")


def describe_system() -> ProbeResult:
    name = platform.system()
    with contextlib.suppress(OSError):
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    libc = " ".join(platform.libc_ver()).strip()
    facts = {"name": name, "architecture": platform.machine(), "libc": libc}
    return ProbeResult("ok", platform.release(), {key: text for key, text in facts.items() if text})


def describe_shared_memory() -> ProbeResult:
    try:
        found = os.statvfs("/dev/shm")
    except OSError:
        return ProbeResult("missing")
    return ProbeResult("ok", facts={"size": f"{found.f_blocks * found.f_frsize >> 20} MiB"})


def describe_survey(survey: DeviceInventory) -> dict[str, ProbeResult]:
    """Devices are counted by model, so that another lease of the same cards is no difference."""
    models = Counter(_model(device) for device in survey.devices)
    facts = {"models": "; ".join(f"{count} x {name}" for name, count in sorted(models.items()))}
    count, trouble = str(len(survey.devices)), "; ".join(survey.warnings)
    others = dict(survey.versions)
    driver = others.pop("nvidia", "") or others.pop("amdgpu", "")
    return {
        "devices": ProbeResult("ok", count, facts, trouble)
        if survey.devices
        else ProbeResult("missing", remark=trouble),
        "driver": ProbeResult("ok", driver, others) if survey.versions else ProbeResult("missing"),
    }


def _model(device: Device) -> str:
    memory = f", {device.memory / (1 << 30):.0f} GiB" if device.memory else ""
    return f"{device.model or 'unnamed'} ({device.kind}{memory})"
