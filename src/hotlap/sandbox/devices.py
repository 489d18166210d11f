"""Shows a job the devices of its lease, and no others."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from hotlap.devices import visible
from hotlap.devices.hardware import LEASE_VARIABLE, describe_lease
from hotlap.devices.leases.folder import FOLDER_VARIABLE
from hotlap.devices.model import Device, DeviceInventory
from hotlap.sandbox.inside.arguments import Arguments
from hotlap.sandbox.inside.docker.devices import (
    NVIDIA_LIST,
    ContainerLease,
    sees_every_device,
    select_in_lease,
)

_CUDA, _HIP, _ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"


class JobDevices(Struct, frozen=True):
    devices: Sequence[Device]
    machine: DeviceInventory
    job_dir: Path
    is_sandboxed: bool = False
    cpu: bool = False

    def env(self, base: Mapping[str, str]) -> dict[str, str]:
        """`base`, with the lease as commands on the machine or in its sandbox see it."""
        return visible.without_rocr_list(base) | self._env(self.devices, alone=self.is_sandboxed)

    def container_env(self, options: Arguments | None = None) -> dict[str, str]:
        """The lease as a container sees it. Without narrowed `options`, it may see every card."""
        if options is None or sees_every_device(options):
            return self._env([visible.as_on_machine(one) for one in self.devices], alone=False)
        given = dict(one.partition("=")[::2] for one in options.values("--env"))
        ids = given.get(NVIDIA_LIST, "").split(",")
        return self._env([one for one in self.devices if one.id in ids] or self.devices, alone=True)

    def hidden_nodes(self) -> list[str]:
        if not all(device.nodes for device in self.devices):
            return []  # Any of them may be the job's own, and its numbers count them all.
        return [node for node in self.machine.nodes if node not in self._nodes()]

    def for_containers(self) -> ContainerLease:
        return ContainerLease(
            cpu=self.cpu,
            kind=self.devices[0].kind if self.devices else "",
            ids=[device.id for device in self.devices],
            nodes=self._nodes(),
            all_nodes=list(self.machine.nodes),
            has_devices=bool(self.machine.devices or self.machine.nodes or self.machine.warnings),
            outside=self._lists(alone=self.is_sandboxed),
            inside=self._lists(alone=True),
            privileged=visible.variables([*map(visible.as_on_machine, self.devices)], alone=False),
        )

    def _env(self, devices: Sequence[Device], *, alone: bool) -> dict[str, str]:
        """With a pool of its own, so that Hotlap's commands in the job divide the lease."""
        return visible.variables(devices, alone=alone) | {
            LEASE_VARIABLE: describe_lease(visible.as_listed(devices, alone=alone)),
            FOLDER_VARIABLE: str(self.job_dir / "leases"),
        }

    def _lists(self, *, alone: bool) -> dict[str, str]:
        return visible.variables(self.devices, alone=alone)

    def _nodes(self) -> list[str]:
        return list(dict.fromkeys(node for device in self.devices for node in device.nodes))


def narrow_device_lists(
    wanted: Mapping[str, str], lease_env: Mapping[str, str], note: Callable[[str], None]
) -> dict[str, str]:
    """`wanted`, with the lists of devices that a workflow set as they read within the lease."""

    def narrowed(name: str, lease: str) -> str:
        names = list(filter(None, lease.split(",")))
        chosen = select_in_lease(wanted[name], names)
        if wanted[name] not in ("", "-1") and len(chosen) <= wanted[name].count(","):
            note(f"{name}={wanted[name]} names more than the job's lease of {len(names)}")
        return ",".join(chosen)

    changed = [n for n in visible.LISTS if n in wanted and wanted[n] != lease_env.get(n)]
    env = dict(wanted)
    if visible.CUDA_ORDER in lease_env:  # In another order, the numbers would be other cards.
        env[visible.CUDA_ORDER] = lease_env[visible.CUDA_ORDER]
    if cards := lease_env.get(_HIP):
        # ROCr's list applies first, and HIP reads CUDA's only where its own is not set.
        cards = narrowed(_ROCR, cards) if _ROCR in changed else cards
        name = next((one for one in (_HIP, _CUDA) if one in changed), None)
        env[_HIP] = env[_CUDA] = narrowed(name, cards) if name else cards
        env.pop(_ROCR, None)
        changed = [one for one in changed if one not in (_HIP, _CUDA)]
    return env | {one: narrowed(one, lease_env[one]) for one in changed if one in lease_env}
