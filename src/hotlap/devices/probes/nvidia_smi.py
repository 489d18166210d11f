"""Finds NVIDIA's GPUs through `nvidia-smi -q -x`, for when NVML cannot be used."""

import re
from collections.abc import Iterable, Mapping
from xml.etree.ElementTree import Element, ParseError, fromstring

from hotlap.devices.probes import drivers, nvidia
from hotlap.devices.probes.drivers import ProbeError, VendorReport
from hotlap.devices.probes.nvidia import Card, GpuProcess, Part

_LISTED_CARD = re.compile(r"GPU \d+: .*\(UUID: (GPU-[^)]+)\)")
_LISTED_SLICE = re.compile(r"\s+MIG (\S+)\s+Device\s+(\d+): \(UUID: (MIG-[^)]+)\)")

# A card's UUID and a slice's index, to the slice's profile and UUID.
_Listing = dict[tuple[str, str], tuple[str, str]]


def probe(tool: str, env: Mapping[str, str]) -> VendorReport:
    report = drivers.run(tool, "-q", "-x", env=env, parse=_parse_report)
    cards, warnings = [], []
    listing: _Listing = {}
    if report.find("gpu/mig_devices/mig_device") is not None:
        try:
            listing = drivers.run(tool, "-L", env=env, parse=_parse_listing)
        except ProbeError as error:
            warnings.append(str(error))
    for number, gpu in enumerate(report.iterfind("gpu")):
        if not _text(gpu, "uuid").startswith("GPU-"):
            warnings.append(f"NVIDIA GPU {number} is left out: it shows no UUID; check dmesg")
            continue
        cards.append(_card(gpu, number, listing))
    versions = _text(report, "driver_version"), _text(report, "cuda_version")
    driver, cuda = (text if text[:1].isdigit() else "" for text in versions)
    return nvidia.vendor_report(cards, driver, cuda, warnings)


def _parse_report(text: str) -> Element:
    # Warnings, such as that of a corrupted infoROM, may stand around the document.
    start, end = text.index("<nvidia_smi_log"), text.rindex("</nvidia_smi_log>")
    try:
        return fromstring(text[start:end] + "</nvidia_smi_log>")
    except ParseError as error:
        raise ValueError(error) from None


def _parse_listing(text: str) -> _Listing:
    listing: _Listing = {}
    card_uuid = ""
    for line in text.splitlines():
        if card := _LISTED_CARD.match(line):
            card_uuid = card[1]
        elif piece := _LISTED_SLICE.match(line):
            listing[card_uuid, piece[2]] = piece[1], piece[3]
    if not card_uuid:
        raise ValueError("no GPU is listed")
    return listing


def _card(gpu: Element, number: int, listing: _Listing) -> Card:
    whole = Part(
        uuid=_text(gpu, "uuid"),
        model=_text(gpu, "product_name"),
        memory=_bytes(gpu, "total"),
        used_memory=_bytes(gpu, "used"),
        utilisation=drivers.number(_text(gpu, "utilization/gpu_util")),
        processes=_processes(gpu.iterfind("processes/process_info")),
        uncorrected_errors=_uncorrected(gpu, "ecc_errors/volatile"),
    )
    is_sliced = _text(gpu, "mig_mode/current_mig") == "Enabled"
    return Card(
        number=number,
        whole=whole,
        slices=_slices(gpu, whole, listing) if is_sliced else None,
        minor=drivers.number(_text(gpu, "minor_number")),
        display_is_active=_text(gpu, "display_active") == "Enabled",
        remapping_failed=_text(gpu, "remapped_rows/remapped_row_failure") == "Yes",
        needs_reset=_needs_reset(gpu),
    )


def _slices(gpu: Element, whole: Part, listing: _Listing) -> list[Part]:
    slices = []
    for piece in gpu.iterfind("mig_devices/mig_device"):
        instance = _instance(piece)
        old_id = nvidia.old_slice_id(whole.uuid, *instance)
        profile, uuid = listing.get((whole.uuid, _text(piece, "index")), ("", old_id))
        processes = gpu.iterfind("processes/process_info")
        part = Part(
            uuid=uuid,
            model=f"{whole.model} MIG {profile}".rstrip(),
            memory=_bytes(piece, "total"),
            used_memory=_bytes(piece, "used"),
            processes=_processes(each for each in processes if _instance(each) == instance),
            uncorrected_errors=_uncorrected(piece, "ecc_error_count/volatile_count"),
            aliases=(old_id,),
        )
        slices.append(part)
    return slices


def _instance(element: Element) -> tuple[str, str]:
    return _text(element, "gpu_instance_id"), _text(element, "compute_instance_id")


def _processes(entries: Iterable[Element]) -> list[GpuProcess]:
    processes = []
    for entry in entries:
        activities = set((_text(entry, "type") or "C").split("+"))
        if (pid := drivers.number(_text(entry, "pid"))) is not None:
            computes = not activities.isdisjoint({"C", "M"})
            name = _text(entry, "process_name")
            processes.append(GpuProcess(pid, name, computes, "G" in activities))
    return processes


def _uncorrected(element: Element, path: str) -> int:
    counts = [count for count in element.iterfind(f"{path}/*") if "uncorrectable" in count.tag]
    counts += element.findall(f"{path}/double_bit/total")
    return sum(drivers.number(count.text) or 0 for count in counts)


def _needs_reset(gpu: Element) -> bool:
    flags = [
        "gpu_reset_status/reset_required",
        "gpu_reset_status/drain_and_reset_recommended",
        "remapped_rows/remapped_row_pending",
        "retired_pages/pending_retirement",
        "retired_pages/pending_blacklist",
    ]
    action = _text(gpu, "gpu_recovery_action")
    return "Reset" in action or "Reboot" in action or any(_text(gpu, f) == "Yes" for f in flags)


def _bytes(element: Element, which: str) -> int | None:
    mebibytes = drivers.number(_text(element, f"fb_memory_usage/{which}"))
    return None if mebibytes is None else mebibytes << 20


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()
