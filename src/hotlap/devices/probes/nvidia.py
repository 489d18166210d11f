"""The rules that hold for NVIDIA's GPUs whether NVML or nvidia-smi describes them."""

import os
from collections.abc import Sequence

from msgspec import Struct

from hotlap.devices.model import Device, Reading
from hotlap.devices.probes import drivers
from hotlap.devices.probes.drivers import ProbedDevice, VendorReport

# The kernel's own name for a process is cut to 15 characters.
_MPS_SERVER = "nvidia-cuda-mps"


class GpuProcess(Struct, frozen=True):
    pid: int
    name: str
    computes: bool
    draws: bool


class Part(Struct, frozen=True):
    """A whole card or one of its MIG slices."""

    uuid: str
    model: str
    memory: int | None
    used_memory: int | None
    utilisation: int | None = None
    processes: Sequence[GpuProcess] = ()
    uncorrected_errors: int = 0
    aliases: tuple[str, ...] = ()


class Card(Struct, frozen=True):
    number: int
    whole: Part
    slices: Sequence[Part] | None  # None unless MIG is on
    minor: int | None
    display_is_active: bool
    remapping_failed: bool
    needs_reset: bool


def vendor_report(
    cards: Sequence[Card], driver: str, cuda: str, warnings: Sequence[str]
) -> VendorReport:
    found: list[ProbedDevice] = []
    notes = list(warnings)
    # Beside a card that is sliced or ill, nothing tells how CUDA will count the others.
    has_numbers = not warnings and all(card.slices is None for card in cards)
    for card in cards:
        if card.slices is not None and not card.slices:
            notes.append(
                f"NVIDIA GPU {card.number} is in MIG mode and shows no slices; "
                "create some with `nvidia-smi mig`, or turn MIG off"
            )
        for part in [card.whole] if card.slices is None else card.slices:
            nodes = () if card.minor is None else (f"/dev/nvidia{card.minor}",)
            reading = _reading(card, part)
            facts = (part.model, part.memory or 0, nodes, reading)
            # A slice's UUID is not always known, but its place on its card is.
            names = (next(iter(part.aliases), ""), str(card.number) if has_numbers else "")
            device = Device("cuda", part.uuid, len(found), *facts, *names)
            found.append(ProbedDevice(device, card.number, (card.whole.uuid, *part.aliases)))
    versions = {name: text for name, text in [("nvidia", driver), ("cuda", cuda)] if text}
    return VendorReport(tuple(found), versions, tuple(notes))


def old_slice_id(card_uuid: str, gpu_instance: object, compute_instance: object) -> str:
    """How CUDA_VISIBLE_DEVICES named a slice before driver 470 gave each a UUID."""
    return f"MIG-{card_uuid}/{gpu_instance}/{compute_instance}"


def _reading(card: Card, part: Part) -> Reading:
    drives_display = card.display_is_active or any(
        process.draws and not process.computes for process in part.processes
    )
    processes = tuple(
        drivers.process_label(process.pid, process.name)
        for process in part.processes
        if process.computes
        # On a desktop, what both draws and computes is a browser, which never leaves.
        and not (process.draws and drives_display)
        and not os.path.basename(process.name).startswith(_MPS_SERVER)
    )
    return Reading(
        part.used_memory, part.utilisation, processes, drives_display, _fault(card, part)
    )


def _fault(card: Card, part: Part) -> str:
    if card.remapping_failed:
        return "row remapping failed; replace the GPU"
    if errors := max(card.whole.uncorrected_errors, part.uncorrected_errors):
        return f"uncorrected memory errors ({errors}); reset the GPU"
    return "reset required; reset the GPU or reboot" if card.needs_reset else ""
