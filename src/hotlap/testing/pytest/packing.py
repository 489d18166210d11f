"""Which devices each of `--workers` sees: its tests' own, or those that the fewest others share."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from hotlap.devices.model import Device

Need = int | None  # the number in a test's `devices` marker, if it has one


class DeviceShare(NamedTuple):
    need: Need
    places: tuple[int, ...]  # in the lease


class DevicePacker:
    def __init__(self, workers: int, ranks: int) -> None:
        self._workers, self._ranks = workers, ranks

    @cached_property
    def devices(self) -> Sequence["Device"]:
        """Looking for them takes time, which a lone worker without markers is spared."""
        from hotlap.devices import visible
        from hotlap.devices.hardware import hardware_here

        return visible.as_listed(hardware_here().found.devices, alone=False)

    def share_for(self, need: Need, held: Collection[DeviceShare]) -> DeviceShare | None:
        """None until enough of the devices that other workers hold are free."""
        total = len(self.devices)
        users = Counter(place for share in held for place in share.places)
        if need is None:
            count = min(self._ranks, total)
            most_users = math.ceil(self._workers * count / (total or 1))
        else:
            count, most_users = need, 1
        owned = {place for share in held if share.need is not None for place in share.places}
        free = [one for one in range(total) if one not in owned and users[one] < most_users]
        chosen = sorted(free, key=users.__getitem__)[:count]
        return DeviceShare(need, tuple(sorted(chosen))) if len(chosen) == count else None

    def narrowed(self, env: dict[str, str], share: DeviceShare) -> dict[str, str]:
        """The environment in which runtimes see only these devices."""
        from hotlap.devices import visible
        from hotlap.devices.hardware import LEASE_VARIABLE, describe_lease

        if not self.devices:
            return env
        devices = [self.devices[place] for place in share.places]
        lease = {LEASE_VARIABLE: describe_lease(devices)}
        return visible.without_rocr_list(env) | visible.variables(devices, alone=False) | lease
