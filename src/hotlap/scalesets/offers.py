"""Works out the scale sets that this machine offers, from its `[[runners]]` or its devices."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.config import Runner
from hotlap.devices.leases.queue import LeaseTicket, Need
from hotlap.devices.matching import match
from hotlap.devices.model import Device
from hotlap.worker.capacity import WorkerCapacity

_MAX_NAME = 55  # A runner's name is nine characters longer, and GitHub allows it 64.
_GPU_KINDS = {"cuda", "rocm", "xpu"}


class ScaleSetOffer(Struct, frozen=True):
    name: str
    rule: Runner
    need: Need  # of each of its runners
    summary: str
    capacity: int  # how many of them fit on the empty machine

    @property
    def labels(self) -> list[str]:
        """With its name, by which a workflow can choose this machine among its like."""
        return list({one.lower(): one for one in (self.name, *self.rule.labels)}.values())

    def runs_on(self, labels: Sequence[str]) -> str:
        """The line for a workflow."""
        words = [
            one if re.fullmatch(r"[A-Za-z][\w.-]*", one) else json.dumps(one) for one in labels
        ]
        listed = words[0] if len(words) == 1 else f"[{', '.join(words)}]"
        group = json.dumps(self.rule.group)
        return (
            f"runs-on: {{group: {group}, labels: {listed}}}"
            if self.rule.group
            else f"runs-on: {listed}"
        )


def scale_set_offers(
    machine_name: str, runners: Sequence[Runner], machine: WorkerCapacity
) -> list[ScaleSetOffer]:
    rules = runners or list(_usual_runners(machine.survey.devices))
    return _distinct([_offer(_name(machine_name, rule), rule, machine) for rule in rules])


def fleet_offers(
    name: str, label_sets: Sequence[Sequence[str]], capacity: int
) -> list[ScaleSetOffer]:
    """The fleet's server decides what the labels mean, as it does for its own jobs."""
    rules = [Runner(labels=tuple(labels)) for labels in label_sets]
    summary = "on a worker with these labels"
    return _distinct(
        [ScaleSetOffer(_name(name, one), one, Need(), summary, capacity) for one in rules]
    )


def _distinct(offers: list[ScaleSetOffer]) -> list[ScaleSetOffer]:
    for name, count in Counter(offer.name for offer in offers).items():
        if count > 1:
            fix = "give each its own labels"
            raise HotlapError(f"{count} of the runners would be the scale set {name}; {fix}")
    return offers


def _usual_runners(devices: Sequence[Device]) -> Iterator[Runner]:
    """One without devices, and one for 1, 2, 4 and so on of each kind, up to all of them."""
    yield Runner(labels=("hotlap-cpu",), devices=0)
    kinds = Counter(device.kind for device in devices)
    for kind in kinds:
        noun = "gpu" if _GPU_KINDS & kinds.keys() == {kind} else kind
        whole = sum(device.kind == kind and not device.is_slice for device in devices)
        for count in sorted({1, whole or 1, *(1 << power for power in range(whole.bit_length()))}):
            yield Runner(labels=(f"hotlap-{count}{noun}",), devices=count, kind=kind)


def _name(machine_name: str, rule: Runner) -> str:
    """GitHub lets one machine listen to a scale set, so each has its own, with the same labels."""
    labels = (one.removeprefix("hotlap-") for one in rule.labels if one != "self-hosted")
    name = "-".join(
        re.findall(r"[a-z0-9_.]+", " ".join([machine_name, rule.group, *labels]).lower())
    )
    digest = hashlib.sha256(name.encode()).hexdigest()[:6]
    return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 7]}-{digest}"


def _offer(name: str, rule: Runner, machine: WorkerCapacity) -> ScaleSetOffer:
    words = [*rule.labels, *filter(None, [rule.group])]
    found = match(words, rule, machine.survey, here=machine.capacity)
    if found.unavailable:
        fix = "change or remove its entry in [[runners]]"
        raise HotlapError(f"cannot offer {', '.join(words) or name}: {found.unavailable}; {fix}")
    held: list[LeaseTicket] = []
    while ticket := machine.claim(found.need, held):
        held.append(ticket)
    return ScaleSetOffer(name, rule, found.need, found.summary or "no device", len(held))
