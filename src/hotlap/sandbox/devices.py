"""Shows a job the devices of its lease, and no others."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from hotlap.devices import visible
from hotlap.devices.hardware import LEASE_VARIABLE, describe_lease
from hotlap.devices.leases.folder import FOLDER_VARIABLE
from hotlap.devices.model import Device, DeviceInventory
from hotlap.sandbox.inside.docker.devices import ContainerLease, select_in_lease

_CUDA, _HIP = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"


class JobDevices(Struct, frozen=True):
    devices: Sequence[Device]
    machine: DeviceInventory
    job_dir: Path
    is_sandboxed: bool = False
    cpu: bool = False

    def env(self, *, in_container: bool = False) -> dict[str, str]:
        """With a pool of its own, so that Hotlap's commands in the job divide the lease."""
        alone = in_container or self.is_sandboxed
        return self._lists(alone=alone) | {
            LEASE_VARIABLE: describe_lease(visible.as_listed(self.devices, alone=alone)),
            FOLDER_VARIABLE: str(self.job_dir / "leases"),
        }

    def hidden_nodes(self) -> list[str]:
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
        )

    def _lists(self, *, alone: bool) -> dict[str, str]:
        return visible.variables(self.devices, alone=alone)

    def _nodes(self) -> list[str]:
        return list(dict.fromkeys(node for device in self.devices for node in device.nodes))


def narrow_device_lists(
    wanted: Mapping[str, str], lease_env: Mapping[str, str], note: Callable[[str], None]
) -> dict[str, str]:
    """The lists of devices that a workflow sets, as they read within the lease."""
    lists = {}
    for name in visible.LISTS:
        if name in wanted and wanted[name] != lease_env.get(name, wanted[name]):
            lease = list(filter(None, lease_env[name].split(",")))
            chosen = select_in_lease(wanted[name], lease)
            lists[name] = ",".join(chosen)
            if wanted[name] not in ("", "-1") and len(chosen) <= wanted[name].count(","):
                note(f"{name}={wanted[name]} names more than the job's lease of {len(lease)}")
    if wanted.get(_HIP) == lease_env.get(_HIP) == lease_env.get(_CUDA) and _CUDA in lists:
        lists[_HIP] = lists[_CUDA]  # HIP reads CUDA's list only where its own is not set.
    return lists
