"""Turns what a job asks for into what it needs of this machine."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from hotlap.common.formatting import counted
from hotlap.config import Runner
from hotlap.devices.hardware import capacity
from hotlap.devices.labels import DeviceRequest, is_model, read_labels
from hotlap.devices.leases.queue import Need
from hotlap.devices.model import Device, DeviceInventory, HostResources

_GPU_KINDS = ("cuda", "rocm", "xpu", "mps")


class Match(Struct, frozen=True):
    need: Need = Need()
    summary: str = ""  # such as "2 of 8 cuda devices (Tesla V100)"
    note: str = ""  # how it differs from what was asked for
    unavailable: str = ""
    lacks_devices: bool = False  # whether that is why


def find_runner(runners: Sequence[Runner], labels: Sequence[str], group: str) -> Runner | None:
    """The first that has the job's group, if it names one, and all its labels."""
    wanted = {label.lower() for label in labels}
    for runner in runners:
        in_group = group.lower() in ("", runner.group.lower())
        if in_group and wanted <= {label.lower() for label in runner.labels}:
            return runner
    return None


def match(
    names: Sequence[str],
    runner: Runner | None,
    inventory: DeviceInventory,
    *,
    cpu: bool = False,
    here: HostResources | None = None,
) -> Match:
    """`names` are the job's labels and group. What its runner says goes before what they say."""
    rule = runner or Runner()
    need = Need(0, (), rule.cpus, rule.memory, rule.exclusive, rule.priority)
    if lack := _lack_of_host(rule, here or capacity()):
        return Match(unavailable=lack)
    devices = inventory.devices
    # A probe that failed is no proof that there are none. A Mac's one GPU is not for every job.
    has_devices = bool(inventory.warnings) or any(one.kind != "mps" for one in devices)
    request = _request(names, runner, has_devices)
    if not request.count:
        return Match(need)
    asked = _described(request.count, request.kind, rule)
    if cpu:
        return Match(need, note=f"--cpu took the place of {asked}")
    able = [one for one in devices if _fits(one, request.kind, rule)]
    # A process can use only one slice, and NCCL none, so several are for a runner that asks.
    takes_slices = request.count == 1 or "mig" in rule.model.lower().replace("-", " ").split()
    whole_first = sorted(able, key=lambda one: one.is_slice)
    kinds = _by_kind([one for one in whole_first if takes_slices or not one.is_slice])
    fitting = next((alike for alike in kinds if len(alike) >= request.count), [])
    if not fitting:
        reason = f"it needs {asked}, and this machine has {_summary(devices)}"
        if not takes_slices and any(one.is_slice for one in able):
            reason += "; NCCL cannot join MIG slices, so only whole cards count"
        reason += "".join(f" ({warning})" for warning in inventory.warnings[:1])
        return Match(unavailable=reason, lacks_devices=True)
    same = [one for one in fitting if not request.model or is_model(request.model, one.model)]
    chosen = same if len(same) >= request.count else fitting
    stands_in = chosen is not same and runner is None
    keys = {device.key: f"{device.kind}:{device.id}" for device in chosen}
    aliases = {key: alias for key, alias in keys.items() if key != alias}
    return Match(
        replace(need, count=request.count, choices=tuple(keys), aliases=aliases),
        f"{request.count} of {_summary(chosen)}",
        f"its labels name the model {request.model}; {_models(chosen)} serves" if stands_in else "",
    )


def _request(names: Sequence[str], runner: Runner | None, has_devices: bool) -> DeviceRequest:
    labelled = read_labels(names)
    if runner is None:
        return labelled or DeviceRequest("", 0)
    wants_one = has_devices or runner.kind or runner.model or runner.device_memory
    request = labelled or DeviceRequest("", 1 if wants_one else 0)
    count = request.count if runner.devices is None else runner.devices
    return DeviceRequest(runner.kind or request.kind, count, request.model)


def _lack_of_host(rule: Runner, here: HostResources) -> str:
    if rule.cpus > here.cpus:
        return f"it needs {rule.cpus} cores, and this machine has {here.cpus}"
    if rule.memory > here.memory:
        return f"it needs {_gib(rule.memory)} of memory, and this machine has {_gib(here.memory)}"
    return ""


def _fits(device: Device, kind: str, rule: Runner) -> bool:
    return (
        (kind in ("", device.kind) or (kind == "gpu" and device.kind in _GPU_KINDS))
        and (not rule.model or is_model(rule.model, device.model))
        and device.memory >= rule.device_memory
    )


def _by_kind(devices: Sequence[Device]) -> list[list[Device]]:
    kinds = dict.fromkeys(device.kind for device in devices)
    return [[device for device in devices if device.kind == kind] for kind in kinds]


def _described(count: int, kind: str, rule: Runner) -> str:
    noun = "GPU" if kind == "gpu" else f"{kind} device".strip()
    memory = f"at least {_gib(rule.device_memory)}" if rule.device_memory else ""
    terms = ", ".join(filter(None, [rule.model, memory]))
    return f"{counted(count, noun)} ({terms})" if terms else counted(count, noun)


def _summary(devices: Sequence[Device]) -> str:
    kinds = (
        _described(len(alike), alike[0].kind, Runner(model=_models(alike)))
        for alike in _by_kind(devices)
    )
    return " and ".join(kinds) or "none"


def _models(devices: Sequence[Device]) -> str:
    return ", ".join(dict.fromkeys(device.model or "no model" for device in devices))


def _gib(size: int) -> str:
    return f"{size / (1 << 30):.3g} GiB"
