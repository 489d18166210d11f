"""What a probe for one vendor's devices hands to discovery."""

from msgspec import Struct

from hotlap.devices.model import Device


class ProbeError(Exception):
    """A driver or its tool gave no usable answer. The text is shown as a warning."""


class ProbedDevice(Struct, frozen=True):
    device: Device
    number: int  # what its runtime calls it; slices have their card's
    aliases: tuple[str, ...] = ()  # other ids that name it, such as its card's UUID


class ProbeResult(Struct, frozen=True):
    found: tuple[ProbedDevice, ...] = ()
    versions: dict[str, str] = {}
    warnings: tuple[str, ...] = ()
