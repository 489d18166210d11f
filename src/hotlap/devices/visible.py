"""The environment variables through which runtimes are told which devices they may use."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from hotlap.devices.model import Device

_CUDA, _ROCR, _HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
_TPU = ("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES")
_HABANA = ("HABANA_VISIBLE_MODULES", "HABANA_VISIBLE_DEVICES")
_LEVEL_ZERO, _ASCEND = "ZE_AFFINITY_MASK", "ASCEND_RT_VISIBLE_DEVICES"

CUDA_ORDER = "CUDA_DEVICE_ORDER"
LISTS: tuple[str, ...] = (_CUDA, _ROCR, _HIP, *_TPU, *_HABANA, _LEVEL_ZERO, _ASCEND)

# Each layer of a runtime reads the first of its variables that is set, and counts within
# what the layer before it left.
_LAYERS: dict[str, list[tuple[str, ...]]] = {
    "cuda": [(_CUDA,)],
    "rocm": [(_ROCR,), (_HIP, _CUDA)],
    "tpu": [_TPU],
    "hpu": [_HABANA],
    "xpu": [(_LEVEL_ZERO,)],
    "npu": [(_ASCEND,)],
}
_TPU_SHAPES = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1"}  # Eight chips are always a whole host.
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


def variables(lease: Sequence[Device], *, alone: bool) -> dict[str, str]:
    """What shows a job exactly these devices. `alone`: the others' nodes are hidden from it.

    They go on top of `without_rocr_list`, since a list that is left out here must not be set.
    """
    kinds: dict[str, list[Device]] = {}
    for device in lease:
        kinds.setdefault(device.kind, []).append(device)
    env = dict.fromkeys([_CUDA, _ROCR, _HIP, *_TPU], "")
    if rocm := kinds.get("rocm"):
        del env[_ROCR]  # verl refuses it beside HIP's list, and Ray refuses it alone.
        env[_HIP] = env[_CUDA] = _list(rocm, alone)
    if cuda := kinds.get("cuda"):
        env[_CUDA] = _list(cuda, alone)
        is_known = all(device.reading or device.nodes for device in cuda)
        if is_known and any(name.isdecimal() for name in env[_CUDA].split(",")):
            env[CUDA_ORDER] = "PCI_BUS_ID"  # the driver's order; CUDA's own is fastest first
    if chips := kinds.get("tpu"):
        env |= dict.fromkeys(_TPU, _list(chips, alone)) | _tpu_bounds(len(chips))
    if gaudis := kinds.get("hpu"):
        # Modules keep their numbers wherever they are seen from.
        env |= dict.fromkeys(_HABANA, _list(gaudis, alone=False))
    for kind, name in [("xpu", _LEVEL_ZERO), ("npu", _ASCEND)]:
        if kind in kinds:
            env[name] = _list(kinds[kind], alone)
    return env


def without_rocr_list(env: Mapping[str, str]) -> dict[str, str]:
    """HIP would count a lease's numbers within ROCr's list, and so reach other cards."""
    return {name: text for name, text in env.items() if name != _ROCR}


def as_on_machine(device: Device) -> Device:
    """For a container that sees every card, perhaps more than this process does."""
    is_numbered = device.kind == "rocm" and device.listed_as.isdecimal()
    return replace(device, listed_as=str(device.index) if is_numbered else "")


def as_listed(lease: Sequence[Device], *, alone: bool) -> list[Device]:
    """The devices, each with the name that `variables` gives it."""
    names = _list(lease, alone and all(device.kind != "hpu" for device in lease)).split(",")
    return [replace(device, listed_as=name) for device, name in zip(lease, names, strict=False)]


def still_listed(lease: Sequence[Device], env: Mapping[str, str]) -> tuple[Device, ...]:
    """What is left of a lease if its job has since shortened the lists."""
    for layer, names in enumerate(restrictions(lease[0].kind, env) if lease else []):
        known = {str(place): device for place, device in enumerate(lease)}
        known |= {} if layer else {device.listed_as: device for device in lease}
        lease = list(dict.fromkeys(known[name] for name in names if name in known))
    return tuple(lease)


def restrictions(kind: str, env: Mapping[str, str]) -> list[list[str]]:
    """The lists in `env` that narrow this kind of device, in the order in which they apply."""
    lists = []
    for layer in _LAYERS.get(kind, []):
        value = next((env[name] for name in layer if name in env), None)
        if value is not None and (kind, value) != ("hpu", "all"):
            lists.append([entry.strip() for entry in value.split(",")])
    return lists


def _list(devices: Sequence[Device], alone: bool) -> str:
    counts_from_zero = alone and all(device.nodes for device in devices)
    in_order = sorted(devices, key=lambda device: device.index)

    def name(device: Device) -> str:
        is_address = _PCI_ADDRESS.fullmatch(device.id)  # No runtime takes one.
        # DeepSpeed and vLLM read these lists with int(). Only a slice has no number.
        is_card = device.kind in ("cuda", "rocm") and not any(one.is_slice for one in devices)
        if counts_from_zero and (is_card or is_address or device.id.isdecimal()):
            return str(in_order.index(device))
        return device.listed_as or (str(device.index) if is_address else device.id)

    return ",".join(map(name, devices))


def _tpu_bounds(chips: int) -> dict[str, str]:
    """Without these, libtpu waits for the host's other chips. They have old and new names."""
    if not (shape := _TPU_SHAPES.get(chips)):
        return {}
    return {
        "TPU_CHIPS_PER_PROCESS_BOUNDS": shape,
        "TPU_CHIPS_PER_HOST_BOUNDS": shape,
        "TPU_PROCESS_BOUNDS": "1,1,1",
        "TPU_HOST_BOUNDS": "1,1,1",
    }
