"""`hotlap devices`."""

import time
from collections.abc import Iterator

import click

from hotlap.cli.output.text import json_option, print_output, table, tell
from hotlap.common.formatting import size, time_between
from hotlap.devices.hardware import hardware_here
from hotlap.devices.leases.folder import LeaseFolder
from hotlap.devices.leases.queue import LeaseSummary
from hotlap.devices.leases.status import DeviceStatus, PoolStatus, read_status


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Show this machine's accelerators, who holds them, and who waits."""
    status = read_status(hardware_here(), LeaseFolder())
    print_output(as_json, status, _status_lines(status))
    for warning in status.warnings:
        tell(f"warning: {warning}")


def _status_lines(status: PoolStatus) -> Iterator[str]:
    if status.devices:
        header = ("Kind", "Id", "Model", "Memory", "Health", "Holder")
        yield table(header, [_device_row(device) for device in status.devices])
    else:
        yield "No accelerator was found. Declare any that has no probe under [[devices]]."
    if status.queue:
        yield ""
        rows = [(one.name, one.user, one.devices, one.priority, _age(one)) for one in status.queue]
        yield table(("Waiting", "User", "Devices", "Priority", "For"), rows)


def _device_row(device: DeviceStatus) -> tuple[str, ...]:
    used = "" if device.used_memory is None else f"{size(device.used_memory)} of "
    memory = used + size(device.memory) if device.memory else ""
    health = "ok" if device.healthy else f"out: {device.reason}"
    claim = device.holder
    holder = f"{claim.name} ({claim.user}, {_age(claim)})" if claim else "-"
    return device.kind, device.id, device.model, memory, health, holder


def _age(claim: LeaseSummary) -> str:
    return time_between(claim.since, time.time())
