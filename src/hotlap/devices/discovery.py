"""Finds the machine's accelerators, and keeps those that Hotlap was given."""

import re
from collections.abc import Callable, Mapping, Sequence

from msgspec import structs

from hotlap.config import DeclaredDevice
from hotlap.devices import visible
from hotlap.devices.model import Device, DeviceInventory
from hotlap.devices.probes import amd, apple, drivers, nvidia_library, tpu
from hotlap.devices.probes.drivers import ProbedDevice, ProbeError, VendorReport

_NUMBER = re.compile(r"[0-9]{1,9}")
_UUID_PREFIX = re.compile(r"(GPU|MIG)-.+")


def find_devices(declared: Sequence[DeclaredDevice], env: Mapping[str, str]) -> DeviceInventory:
    """A fresh look at the devices. Whatever goes wrong is among its warnings."""
    reports = [
        _attempt("NVIDIA", lambda: _probe_nvidia(env)),
        _attempt("AMD", lambda: amd.probe(env)),
        _attempt("Apple", lambda: apple.probe(env)),
        _attempt("TPU", tpu.probe),
    ]
    probed = [found for report in reports for found in report.found]
    everything: list[Device | DeclaredDevice] = [*(found.device for found in probed), *declared]
    devices: list[Device] = []
    for kind in dict.fromkeys(device.kind for device in everything):
        devices += _usable(
            [found for found in probed if found.device.kind == kind],
            [device for device in declared if device.kind == kind],
            visible.restrictions(kind, env),
        )
    # A card that no tool describes must be hidden too, or a job's runtime would count it.
    nodes = [*(node for one in everything for node in one.nodes), *_nvidia_nodes(), *amd.nodes()]
    by_key: dict[str, Device] = {}
    for device in devices:  # A card that is declared under two names is still one card.
        by_key.setdefault(device.key, device)
    return DeviceInventory(
        devices=tuple(by_key.values()),
        nodes=tuple(dict.fromkeys(nodes)),
        versions={name: text for report in reports for name, text in report.versions.items()},
        warnings=tuple(warning for report in reports for warning in report.warnings),
    )


def _attempt(vendor: str, probe: Callable[[], VendorReport]) -> VendorReport:
    try:
        return probe()
    except ProbeError as error:
        return VendorReport(warnings=(str(error),))
    except Exception as error:  # One vendor's surprise must not stop jobs that never use it.
        warning = f"cannot look for {vendor} devices: {error!r}; declare them in [[devices]]"
        return VendorReport(warnings=(warning,))


def _nvidia_nodes() -> list[str]:
    return [f"/dev/{name}" for name in drivers.names_in("/dev", r"nvidia\d+")]


def _probe_nvidia(env: Mapping[str, str]) -> VendorReport:
    has_driver = nvidia_library.has_driver()
    first = _attempt("NVIDIA", nvidia_library.probe) if has_driver else VendorReport()
    if first.found:
        return first
    if not (tool := drivers.find("nvidia-smi", env)):
        return _unless_silent(first)
    from hotlap.devices.probes import nvidia_smi  # Most machines never need its XML parser.

    second = _attempt("NVIDIA", lambda: nvidia_smi.probe(tool, env))
    if second.found:
        return second
    warnings = tuple(dict.fromkeys(first.warnings + second.warnings))
    return _unless_silent(structs.replace(second, warnings=warnings))


def _unless_silent(empty: VendorReport) -> VendorReport:
    """A report of no NVIDIA GPU needs a reason if one has a node."""
    if empty.warnings or not (nodes := _nvidia_nodes()):
        return empty
    fix = "check that `nvidia-smi` works for you"
    warning = f"{nodes[0]} exists, but neither NVML nor nvidia-smi shows a GPU; {fix}"
    return structs.replace(empty, warnings=(warning,))


def _usable(
    probed: list[ProbedDevice], declared: list[DeclaredDevice], restrictions: list[list[str]]
) -> list[Device]:
    """The devices of one kind that pass each restriction in turn."""
    ours = [_declare(device, position, probed) for position, device in enumerate(declared)]
    # The lists count the machine's devices, whether they are declared or not.
    aliases = {alias for found in ours for alias in found.aliases}
    allowed = ours + [found for found in probed if found.device.id not in aliases]
    for position, names in enumerate(restrictions):
        if position:
            allowed = _renumbered(allowed, restrictions[position - 1])
        allowed = _select(allowed, names)
    declared_ids = {device.id for device in declared}
    return [found.device for found in allowed if not declared or found.device.id in declared_ids]


def _declare(declared: DeclaredDevice, position: int, probed: list[ProbedDevice]) -> ProbedDevice:
    if named := _named(declared.id, probed):
        real = named[0]
        device = structs.replace(
            real.device,
            id=declared.id,
            lock_id=real.device.lock_id or real.device.id,
            model=declared.model or real.device.model,
            memory=declared.memory or real.device.memory,
            nodes=declared.nodes or real.device.nodes,
        )
        return ProbedDevice(device, real.number, (real.device.id, *real.aliases))
    is_number = _NUMBER.fullmatch(declared.id)
    index = int(declared.id) if is_number else position
    device = Device(
        declared.kind, declared.id, index, declared.model, declared.memory, declared.nodes
    )
    # On a machine whose devices are known, a number is never a place among the declared.
    return ProbedDevice(device, -1 - position if probed and not is_number else index)


def _select(candidates: list[ProbedDevice], names: list[str]) -> list[ProbedDevice]:
    """Reads a list as the runtimes do: it ends at the first entry that names no device."""
    selected: dict[str, ProbedDevice] = {}
    for name in names:
        named = _named(name, candidates)
        if not named and not _may_be_unseen(name, candidates):
            break
        selected |= {found.device.id: found for found in named}
    return list(selected.values())


def _may_be_unseen(name: str, candidates: list[ProbedDevice]) -> bool:
    """Whether it may name a device that has vanished, or that is neither probed nor declared."""
    if _NUMBER.fullmatch(name):
        return any(int(name) < found.number for found in candidates)
    is_ambiguous = any(found.device.id.startswith(name) for found in candidates)
    return bool(_UUID_PREFIX.fullmatch(name)) and not is_ambiguous


def _renumbered(selected: list[ProbedDevice], names: list[str]) -> list[ProbedDevice]:
    """The devices as the next layer counts them: by their place in this layer's list."""
    return [
        structs.replace(found, number=place)
        for place, name in enumerate(names)
        for found in _named(name, selected)
    ]


def _named(name: str, candidates: list[ProbedDevice]) -> list[ProbedDevice]:
    """What a number, an id or the start of a UUID names. A card's name stands for its slices."""
    if _NUMBER.fullmatch(name):
        return [found for found in candidates if found.number == int(name)]
    ids = {each for found in candidates for each in (found.device.id, *found.aliases)}
    if name in ids:
        ids = {name}
    elif _UUID_PREFIX.fullmatch(name):
        ids = {each for each in ids if each.lower().startswith(name.lower())}
    else:
        return []
    named = [found for found in candidates if not ids.isdisjoint((found.device.id, *found.aliases))]
    is_one_card = len({found.number for found in named}) == 1
    return named if len(ids) == 1 or (is_one_card and name.startswith("GPU-")) else []
