"""Narrows every way of handing accelerators to a container to the job's lease."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Sequence
from typing import TypedDict

from ..arguments import Arguments, Option
from .options import LEASE_LABEL, Note

_ACCELERATOR = re.compile(r"/dev/(nvidia|dri\b|kfd$|accel|vfio\b)|(nvidia|amd)\.com/gpu=")
# Every user of a driver needs these, and they open no device by themselves.
_CONTROL_NODE = re.compile(r"/dev/(kfd|vfio/vfio|nvidia(ctl|-uvm|-uvm-tools|-modeset))")
_CONTROL_NODES = {"rocm": "/dev/kfd", "tpu": "/dev/vfio/vfio"}
NVIDIA_LIST = "NVIDIA_VISIBLE_DEVICES"


class ContainerLease(TypedDict):
    cpu: bool  # whether --cpu was given
    kind: str
    ids: list[str]
    nodes: list[str]
    all_nodes: list[str]  # of the whole machine
    has_devices: bool  # whether the machine has any, or may have
    outside: dict[str, str]  # the variables that list the lease, as the job has them
    inside: dict[str, str]  # and as a container needs them
    privileged: dict[str, str]  # and as one that sees every device needs them


def select_in_lease(wanted: str, lease: Sequence[str]) -> list[str]:
    """The devices that a list written for a whole machine means: numbers count in the lease."""
    if wanted == ",".join(lease):  # as in device=$CUDA_VISIBLE_DEVICES, even if the ids are numbers
        return list(lease)
    chosen = []
    for entry in map(str.strip, wanted.split(",")):
        if entry.isdecimal() and int(entry) < len(lease):
            chosen.append(lease[int(entry)])
        elif entry in lease or entry == "all":
            chosen += lease if entry == "all" else [entry]
    return list(dict.fromkeys(chosen))


def sees_every_device(arguments: Arguments) -> bool:
    return any(_is_bypass(*option) for option in arguments.options)


def narrow_devices(
    arguments: Arguments, lease: ContainerLease, note: Note, *, by_default: bool = False
) -> None:
    """With `by_default`, a container that names no device gets the lease."""
    if any(label.startswith(f"{LEASE_LABEL}=") for label in arguments.values("--label")):
        return  # A lease within this one has narrowed it already.
    if not lease["has_devices"] and not lease["cpu"]:
        return  # The daemon may be another machine's. If not, it will say that it has no GPU.
    if lease["has_devices"]:
        _warn_of_bypass(arguments, note)
    asks = [option for option in arguments.options if _is_request(*option, lease)]
    lists = lease["privileged"] if sees_every_device(arguments) else lease["inside"]
    kept = (option for option in arguments.options if option not in asks)
    arguments.options = [_passed_on(*option, lease["outside"], lists) for option in kept]
    granted = _granted(asks, lease) if asks or by_default else []
    if not granted:
        cause = "--cpu dropped" if lease["cpu"] else "no such device is leased, so Hotlap dropped"
        for name, value in asks:
            note(f"{cause} `{name} {value}` from a container")
    arguments.options += granted
    # CUDA images ask for all GPUs through this, wherever NVIDIA's runtime is the default.
    if not any((value or "").startswith(NVIDIA_LIST) for _, value in granted):
        arguments.options.append(("--env", f"{NVIDIA_LIST}=void"))


def _warn_of_bypass(arguments: Arguments, note: Note) -> None:
    for name, value in arguments.options:
        if _is_bypass(name, value):
            note(f"a container with {name} can reach devices outside the job's lease")


def _is_bypass(name: str, value: str | None) -> bool:
    return name in ("--privileged", "--device-cgroup-rule") and value != "false"


def _is_request(name: str, value: str | None, lease: ContainerLease) -> bool:
    text = value or ""
    if name == "--device":
        path = text.partition(":")[0].rstrip("/")
        holds_one = any(f"{node}/".startswith(f"{path}/") for node in lease["all_nodes"])
        return holds_one or bool(_ACCELERATOR.match(path))
    if name in ("-e", "--env"):
        return text.partition("=")[0] == NVIDIA_LIST and not text.endswith(("=void", "=none", "="))
    return name == "--gpus" or (name == "--runtime" and text.startswith("nvidia"))


def _passed_on(
    name: str, value: str | None, outside: dict[str, str], inside: dict[str, str]
) -> Option:
    """A container numbers its devices afresh, so the job's own list may be wrong there."""
    variable, sign, text = (value or "").partition("=")
    given = text if sign else os.environ.get(variable)
    if name in ("-e", "--env") and variable in inside and given is not None:
        if given == outside.get(variable):
            return name, f"{variable}={inside[variable]}"
        if "_VISIBLE_" in variable and outside.get(variable):
            names = _translated(given, outside[variable].split(","), inside[variable].split(","))
            return name, f"{variable}={','.join(names)}"
    return name, value


def _granted(asks: list[Option], lease: ContainerLease) -> list[Option]:
    if lease["kind"] == "cuda":
        return _nvidia_options(asks, lease)
    control = _CONTROL_NODES.get(lease["kind"], "")
    wanted = [*filter(os.path.exists, [control]), *_control_nodes(asks), *lease["nodes"]]
    return [("--device", node) for node in dict.fromkeys(wanted) if lease["nodes"]]


def _nvidia_options(asks: list[Option], lease: ContainerLease) -> list[Option]:
    ids = lease["ids"]
    fields: list[str] = []
    for name, value in ((name, value or "") for name, value in asks):
        if name == "--gpus":
            ids, fields = _read_gpus(value, lease)
        elif value.startswith(f"{NVIDIA_LIST}="):
            ids = _cards_meant(value.partition("=")[2], lease)
    if not ids:
        return []
    listed = ",".join(ids)
    options = [option for option in asks if option[0] == "--runtime"]
    devices = [value or "" for name, value in asks if name == "--device"]
    if any(device.startswith("nvidia.com/") for device in devices):
        options += [("--device", f"nvidia.com/gpu={one}") for one in ids]
    elif any(device.startswith("/dev/nvidia") for device in devices):
        options += [("--device", node) for node in (*_control_nodes(asks), *lease["nodes"])]
    if not options or any(name == "--gpus" for name, _ in asks):
        options.append(("--gpus", ",".join(f'"{f}"' for f in (f"device={listed}", *fields))))
    return [*options, ("--env", f"{NVIDIA_LIST}={listed}")]


def _read_gpus(value: str, lease: ContainerLease) -> tuple[list[str], list[str]]:
    """The devices that a value of --gpus means, and its other fields. It is one line of CSV."""
    ids, others = lease["ids"], []
    quoted = re.sub(r"^device=[^=]*$", r'"\g<0>"', value.strip("'"))  # People leave the quotes out.
    for field in next(csv.reader([quoted]), []):
        key, sign, text = field.partition("=")
        if key == "device":
            ids = _cards_meant(text, lease)
        elif key == "count" or not sign:
            count = text or key
            ids = lease["ids"][: int(count) if count.isdecimal() else None]
        else:
            others.append(field)
    return ids, others


def _cards_meant(wanted: str, lease: ContainerLease) -> list[str]:
    return _translated(wanted, lease["outside"]["CUDA_VISIBLE_DEVICES"].split(","), lease["ids"])


def _translated(wanted: str, own: list[str], theirs: list[str]) -> list[str]:
    """A script may pass on all or some of the job's `own` names for the lease."""
    entries = [entry.strip() for entry in wanted.split(",")]
    names = dict(zip(own, theirs))
    if all(entry in names for entry in entries):
        return list(dict.fromkeys(names[entry] for entry in entries))
    return select_in_lease(wanted, theirs)


def _control_nodes(asks: list[Option]) -> list[str]:
    paths = ((value or "").partition(":")[0] for name, value in asks if name == "--device")
    return [path for path in paths if _CONTROL_NODE.fullmatch(path)]
