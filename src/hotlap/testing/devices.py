"""Where workers sit: the variables that show each of them one device of the lease."""

import os

_LEASE = "HOTLAP_LEASE"


def worker_variables(workers: int) -> list[dict[str, str]]:
    """A lone worker keeps all devices. Several take one each, in turn."""
    if workers == 1:
        return [{}]
    from hotlap.devices import visible
    from hotlap.devices.hardware import LEASE_VARIABLE, describe_lease, hardware_here

    views = [
        visible.variables([device], alone=False) | {LEASE_VARIABLE: describe_lease([device])}
        for device in visible.as_listed(hardware_here().found.devices, alone=False)
    ] or [{}]
    return [views[n % len(views)] | {"HOTLAP_WORKER": str(n + 1)} for n in range(workers)]


def leased_kinds() -> list[str]:
    """Such as "cuda". Without a lease there are none, since looking for devices takes time."""
    if os.environ.get(_LEASE, "[]") == "[]":
        return []
    from hotlap.devices.hardware import Hardware

    return sorted({device.kind for device in Hardware(()).found.devices})
