"""Finds Google's TPU chips on the PCI bus."""

from hotlap.devices.model import Device
from hotlap.devices.probes import drivers
from hotlap.devices.probes.drivers import ProbedDevice, VendorReport

_PCI = "/sys/bus/pci/devices"
_GOOGLE = "0x1ae0"

# A PCI device id, to the model and the GiB of one chip.
_CHIPS = {
    "0x0027": ("TPU v3", 32),
    "0x005e": ("TPU v4", 32),
    "0x0062": ("TPU v5p", 95),
    "0x0063": ("TPU v5e", 16),
    "0x006f": ("TPU v6e", 32),
    "0x0076": ("TPU 7x", 192),
}
_V2_IDS, _V2 = ("0x0027", "0x004e"), ("TPU v2", 16)  # Only its subsystem tells it from v3.


def probe() -> VendorReport:
    # Reading the whole bus takes milliseconds on a large server.
    if not drivers.names_in("/dev", r"accel\d+") and not drivers.names_in("/dev/vfio", r"\d+"):
        return VendorReport()
    chips: dict[str, list[str]] = {}
    functions = [address for address in drivers.names_in(_PCI) if _chip(address)]
    nodes = {address: _node(address, position) for position, address in enumerate(functions)}
    for address in sorted(functions, key=lambda address: (len(nodes[address]), nodes[address])):
        if drivers.exists(nodes[address]):
            # The two cores of a 7x chip are functions of one PCI device.
            chips.setdefault(address.rpartition(".")[0], []).append(address)
    found = []
    for index, addresses in enumerate(chips.values()):
        model, gibibytes = _chip(addresses[0]) or ("", 0)
        own_nodes = tuple(dict.fromkeys(nodes[address] for address in addresses))
        device = Device("tpu", min(addresses), index, model, gibibytes << 30, own_nodes)
        found.append(ProbedDevice(device, index))
    return VendorReport(tuple(found))


def _chip(address: str) -> tuple[str, int] | None:
    folder = f"{_PCI}/{address}"
    if drivers.read(f"{folder}/vendor") != _GOOGLE:
        return None
    ids = (drivers.read(f"{folder}/device"), drivers.read(f"{folder}/subsystem_device"))
    return _V2 if ids == _V2_IDS else _CHIPS.get(ids[0])


def _node(address: str, position: int) -> str:
    folder = f"{_PCI}/{address}"
    if names := drivers.names_in(f"{folder}/accel", r"accel\d+"):
        return f"/dev/{names[0]}"
    group = drivers.link_name(f"{folder}/iommu_group")
    if group and drivers.exists(f"/dev/vfio/{group}"):
        return f"/dev/vfio/{group}"
    return f"/dev/accel{position}"
