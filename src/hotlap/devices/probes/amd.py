"""Finds AMD's GPUs through rocm-smi, and what it does not tell of them through sysfs."""

import json
import re
from collections.abc import Mapping

from msgspec import Struct

from hotlap.devices.model import Device, Reading
from hotlap.devices.probes import drivers
from hotlap.devices.probes.drivers import ProbedDevice, VendorReport

_QUESTIONS = (
    *("--showid", "--showuniqueid", "--showbus", "--showproductname", "--showdriverversion"),
    *("--showuse", "--showmeminfo", "vram", "--json"),
)
_USUAL_TOOL = "/opt/rocm/bin/rocm-smi"
_KFD = "/sys/class/kfd/kfd"

_Fields = dict[str, str]  # Keys are in lower case, as their spelling changes between releases.


class _Agent(Struct, frozen=True):
    """A GPU as the compute driver has it."""

    order: int
    gpu_id: str
    render_node: str


def probe(env: Mapping[str, str]) -> VendorReport:
    if tool := drivers.find("rocm-smi", env):
        report = drivers.run(tool, *_QUESTIONS, env=env, parse=_parse)
        return drivers.call("amdgpu", lambda: _vendor_report(report))
    if drivers.exists("/dev/kfd") and drivers.exists(_USUAL_TOOL):
        warning = "AMD GPUs are left out; add /opt/rocm/bin to PATH to use them"
        return VendorReport(warnings=(warning,))
    return VendorReport()


def _parse(text: str) -> dict[str, _Fields]:
    # Warnings may stand around the document.
    report, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
    if not report or not all(isinstance(fields, dict) for fields in report.values()):
        raise ValueError("not a table of cards")
    return {
        name: {key.lower(): str(value).strip() for key, value in fields.items()}
        for name, fields in report.items()
    }


def _vendor_report(report: dict[str, _Fields]) -> VendorReport:
    names = [name for name in report if re.fullmatch(r"card\d+", name)]
    names.sort(key=lambda name: int(name.removeprefix("card")))
    warnings = [
        f"AMD {name} is left out: it shows no PCI address; check dmesg"
        for name in names
        if ":" not in _address(report[name])
    ]
    cards = [report[name] for name in names if ":" in _address(report[name])]
    if agents := _agents():
        # ROCm counts in the compute driver's order, and only the GPUs that it can open.
        # rocm-smi shows the others too, even in a container.
        usable = {address for address, agent in agents.items() if drivers.exists(agent.render_node)}
        cards = [card for card in cards if _address(card) in usable]
        cards.sort(key=lambda card: agents[_address(card)].order)
    uuids = [_uuid(fields) for name, fields in report.items() if name in names]
    found = []
    for index, card in enumerate(cards):
        address, uuid = _address(card), _uuid(card)
        agent = agents.get(address)
        device = Device(
            kind="rocm",
            # The partitions of one card may share its UUID.
            id=uuid if uuid and uuids.count(uuid) == 1 else address,
            index=index,
            model=_model(card),
            memory=drivers.number(card.get("vram total memory (b)")) or 0,
            nodes=_nodes(address, agent),
            reading=_reading(card, agent),
        )
        found.append(ProbedDevice(device, index, (address,)))
    driver = report.get("system", {}).get("driver version")
    return VendorReport(tuple(found), {"amdgpu": driver} if driver else {}, tuple(warnings))


def _address(card: _Fields) -> str:
    return card.get("pci bus", "").lower()


def _uuid(card: _Fields) -> str:
    match = re.fullmatch(r"0x0*([1-9a-f][0-9a-f]*)", card.get("unique id", "").lower())
    return f"GPU-{match[1]:0>16}" if match else ""


def _model(card: _Fields) -> str:
    for key in ("card series", "device name"):
        if (name := card.get(key, "")) not in ("", "N/A") and not name.startswith("0x"):
            return name
    return f"AMD GPU {card.get('device id') or card.get('gpu id', '')}".strip()


def _agents() -> dict[str, _Agent]:
    """By PCI address."""
    agents = {}
    for node in drivers.names_in(f"{_KFD}/topology/nodes", r"\d+"):
        folder = f"{_KFD}/topology/nodes/{node}"
        lines = re.findall(r"(?m)^(\w+) (\d+)$", drivers.read(f"{folder}/properties"))
        properties = {name: int(value) for name, value in lines}
        if properties.get("simd_count"):  # The other nodes are CPUs.
            domain, place = properties.get("domain", 0), properties.get("location_id", 0)
            address = f"{domain:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"
            render_node = f"/dev/dri/renderD{properties.get('drm_render_minor')}"
            agents[address] = _Agent(int(node), drivers.read(f"{folder}/gpu_id"), render_node)
    return agents


def _nodes(address: str, agent: _Agent | None) -> tuple[str, ...]:
    names = drivers.names_in(f"/sys/bus/pci/devices/{address}/drm", r"(card|renderD)\d+")
    if not names and agent:  # A partition is no PCI device of its own.
        return (agent.render_node,)
    return tuple(f"/dev/dri/{name}" for name in names)


def _reading(card: _Fields, agent: _Agent | None) -> Reading:
    folder = f"/sys/bus/pci/devices/{_address(card)}"
    errors = re.search(r"ue: ([1-9]\d*)", drivers.read(f"{folder}/ras/umc_err_count"))
    return Reading(
        used_memory=drivers.number(card.get("vram total used memory (b)")),
        utilisation=drivers.number(card.get("gpu use (%)")),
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
