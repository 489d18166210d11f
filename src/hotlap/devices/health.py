"""Whether a device is fit to be handed to the next job."""

from hotlap.devices.model import Device

# A driver keeps some memory for itself, and older ones count it as used.
_IDLE_BYTES = 512 << 20
_IDLE_SHARE = 0.02


def fault_of(device: Device | None) -> str:
    """What no job's ending will mend. None stands for a device that is no longer found."""
    if device is None:
        return "it has vanished"
    return device.reading.fault if device.reading else ""


def why_unusable(device: Device | None) -> str:
    """Why a device that no job holds cannot be used; empty if it can."""
    if device is None or device.reading is None or device.reading.fault:
        return fault_of(device)
    reading = device.reading
    if reading.processes:
        return f"it is in use by {', '.join(reading.processes[:3])}"
    used = reading.used_memory or 0
    if used > max(_IDLE_BYTES, device.memory * _IDLE_SHARE) and not reading.drives_display:
        return f"{used >> 20} MiB of its memory is still in use"
    return ""
