"""Finds AMD's GPUs through one of its tools, and what those do not tell through sysfs."""

import re
from collections.abc import Mapping

from msgspec import Struct

from hotlap.devices.model import Device, Reading
from hotlap.devices.probes import amd_tools, drivers
from hotlap.devices.probes.amd_tools import AmdCard
from hotlap.devices.probes.drivers import ProbedDevice, ProbeError, VendorReport

_TOOLS = {"amd-smi": amd_tools.ask_amd_smi, "rocm-smi": amd_tools.ask_rocm_smi}
_KFD = "/sys/class/kfd/kfd"
# The driver's gfx_target_version of the graphics in Ryzen processors, from Raven to Krackan.
# Strix Halo is not among them, since people do compute on it.
_INTEGRATED = {90002, 90012, 100303, 100305, 100306, 110003, 110500, 110502, 110503}


class _Agent(Struct, frozen=True):
    """A GPU as the compute driver has it."""

    gpu_id: str
    render_node: str
    is_integrated: bool


def probe(env: Mapping[str, str]) -> VendorReport:
    """rocm-smi is deprecated, and serves where amd-smi is missing or fails."""
    failures = []
    for name, ask in _TOOLS.items():
        if tool := drivers.find(name, env):
            try:
                cards = ask(tool, env)
                break
            except ProbeError as error:
                failures.append(str(error))
    else:
        return VendorReport(warnings=tuple(failures or _why_no_tool()))
    return drivers.call("amdgpu", lambda: _vendor_report(cards))


def nodes() -> list[str]:
    """Of every GPU that ROCm could open."""
    return [agent.render_node for agent in _usable_agents().values()]


def _why_no_tool() -> list[str]:
    if not drivers.exists("/dev/kfd"):
        return []
    if any(drivers.exists(f"/opt/rocm/bin/{name}") for name in _TOOLS):
        return ["AMD GPUs are left out; add /opt/rocm/bin to PATH to use them"]
    # A warning also means that jobs may need a GPU, which a processor's graphics are no sign of.
    has_card = any(not agent.is_integrated for agent in _usable_agents().values())
    return ["AMD GPUs are left out; install amd-smi to use them"] if has_card else []


def _vendor_report(listed: list[AmdCard]) -> VendorReport:
    warnings = [
        f"AMD {card.name} is left out: it shows no PCI address; check dmesg"
        for card in listed
        if ":" not in card.address
    ]
    cards = {card.address: card for card in listed if ":" in card.address}
    # ROCm counts in the compute driver's order, and only the GPUs that it can open.
    # The tools show the others too, even in a container.
    agents = _usable_agents()
    order = list(agents if _agents() else cards)
    uuids = [_uuid(card) for card in listed]
    found = []
    for index, address in enumerate(order):
        if card := cards.get(address):
            uuid, agent = _uuid(card), agents.get(address)
            device = Device(
                kind="rocm",
                # The partitions of one card may share its UUID.
                id=uuid if uuid and uuids.count(uuid) == 1 else address,
                index=index,
                model=card.model,
                memory=card.memory,
                nodes=_nodes(address, agent),
                reading=_reading(card, agent),
                listed_as=str(index),
            )
            found.append(ProbedDevice(device, index, (address,)))
    driver = next((card.driver for card in listed if card.driver), "")
    return VendorReport(tuple(found), {"amdgpu": driver} if driver else {}, tuple(warnings))


def _uuid(card: AmdCard) -> str:
    """It names the card's lock, so both tools must give the same. rocm-smi's comes from sysfs."""
    unique_id = drivers.read(f"/sys/bus/pci/devices/{card.address}/unique_id") or card.unique_id
    match = re.fullmatch(r"(?:0x)?0*([1-9a-f][0-9a-f]*)", unique_id.lower())
    return f"GPU-{match[1]:0>16}" if match else ""


def _usable_agents() -> dict[str, _Agent]:
    return {address: one for address, one in _agents().items() if drivers.exists(one.render_node)}


def _agents() -> dict[str, _Agent]:
    """By PCI address, in the driver's order."""
    agents = {}
    for node in drivers.names_in(f"{_KFD}/topology/nodes", r"\d+"):
        folder = f"{_KFD}/topology/nodes/{node}"
        lines = re.findall(r"(?m)^(\w+) (\d+)$", drivers.read(f"{folder}/properties"))
        properties = {name: int(value) for name, value in lines}
        if properties.get("simd_count"):  # The other nodes are CPUs.
            domain, place = properties.get("domain", 0), properties.get("location_id", 0)
            address = f"{domain:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"
            render_node = f"/dev/dri/renderD{properties.get('drm_render_minor')}"
            is_integrated = properties.get("gfx_target_version") in _INTEGRATED
            agents[address] = _Agent(drivers.read(f"{folder}/gpu_id"), render_node, is_integrated)
    return agents


def _nodes(address: str, agent: _Agent | None) -> tuple[str, ...]:
    names = drivers.names_in(f"/sys/bus/pci/devices/{address}/drm", r"(card|renderD)\d+")
    if not names and agent:  # A partition is no PCI device of its own.
        return (agent.render_node,)
    return tuple(f"/dev/dri/{name}" for name in names)


def _reading(card: AmdCard, agent: _Agent | None) -> Reading:
    folder = f"/sys/bus/pci/devices/{card.address}"
    errors = re.search(r"ue: ([1-9]\d*)", drivers.read(f"{folder}/ras/umc_err_count"))
    return Reading(
        used_memory=card.used_memory,
        utilisation=card.utilisation,
        processes=_processes(agent) if agent else (),
        drives_display=any(
            drivers.read(f"{folder}/drm/{name}/{connector}/enabled") == "enabled"
            for name in drivers.names_in(f"{folder}/drm", r"card\d+")
            for connector in drivers.names_in(f"{folder}/drm/{name}", rf"{name}-.+")
        ),
        fault=f"uncorrected memory errors ({errors[1]}); reset the GPU" if errors else "",
    )


def _processes(agent: _Agent) -> tuple[str, ...]:
    # rocm-smi's JSON tells how many GPUs a process uses, but not which.
    return tuple(
        drivers.process_label(int(pid))
        for pid in drivers.names_in(f"{_KFD}/proc", r"\d+")
        if drivers.number(drivers.read(f"{_KFD}/proc/{pid}/vram_{agent.gpu_id}"))
    )
