"""Reads what amd-smi, or the older rocm-smi, says of AMD's GPUs."""

import json
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from hotlap.devices.probes import drivers

_STATIC = ("static", "--asic", "--bus", "--board", "--driver", "--json")
_METRIC = ("metric", "--usage", "--mem-usage", "--json")
_ROCM_SMI = (
    *("--showid", "--showuniqueid", "--showbus", "--showproductname", "--showdriverversion"),
    *("--showuse", "--showmeminfo", "vram", "--json"),
)
_NO_MODEL = re.compile(r"|N/A|0x.*")
_ANY_RADEON = "AMD Radeon Graphics"  # what a card newer than the machine's libdrm is called


class AmdCard(Struct, frozen=True):
    name: str  # the tool's
    address: str
    unique_id: str
    model: str
    memory: int
    used_memory: int | None
    utilisation: int | None
    driver: str


def ask_amd_smi(tool: str, env: Mapping[str, str]) -> list[AmdCard]:
    facts, metrics = (
        drivers.run(tool, *question, env=env, parse=_parse_amd_smi)
        for question in (_STATIC, _METRIC)
    )
    return [_amd_smi_card(metrics.get(number, {}) | gpu) for number, gpu in facts.items()]


def _parse_amd_smi(text: str) -> dict[int, dict[str, Any]]:
    """By the tool's number. ROCm 6 prints a list, and ROCm 7 puts that under "gpu_data"."""
    report = _document(text)
    gpus = report.get("gpu_data", [report]) if isinstance(report, dict) else report
    if not gpus or not all(isinstance(gpu, dict) and "gpu" in gpu for gpu in gpus):
        raise ValueError("not a list of GPUs")
    return {gpu["gpu"]: gpu for gpu in gpus}


def _amd_smi_card(gpu: dict[str, Any]) -> AmdCard:
    def text(section: str, name: str) -> str:
        """A whole section may be "N/A", and a figure comes with or without its unit."""
        fields = gpu.get(section)
        value = fields.get(name, "") if isinstance(fields, dict) else ""
        value = value.get("value", "") if isinstance(value, dict) else value
        return "" if value == "N/A" else str(value).strip()

    total, used = (drivers.number(text("mem_usage", f"{one}_vram")) for one in ("total", "used"))
    names = [text("asic", "market_name"), text("board", "product_name")]
    return AmdCard(
        name=f"GPU {gpu['gpu']}",
        address=text("bus", "bdf").lower(),
        unique_id=text("asic", "asic_serial"),
        model=_model(sorted(names, key=_ANY_RADEON.__eq__), text("asic", "device_id")),
        memory=(total or 0) << 20,  # Its "MB" are mebibytes.
        used_memory=None if used is None else used << 20,
        utilisation=drivers.number(text("usage", "gfx_activity")),
        driver=text("driver", "version"),
    )


def ask_rocm_smi(tool: str, env: Mapping[str, str]) -> list[AmdCard]:
    report = drivers.run(tool, *_ROCM_SMI, env=env, parse=_parse_rocm_smi)
    names = [name for name in report if re.fullmatch(r"card\d+", name)]
    names.sort(key=lambda name: int(name.removeprefix("card")))
    driver = report.get("system", {}).get("driver version", "")
    return [_rocm_smi_card(name, report[name], driver) for name in names]


def _parse_rocm_smi(text: str) -> dict[str, dict[str, str]]:
    """Keys are in lower case, as their spelling changes between releases."""
    report = _document(text)
    rows = report.values() if isinstance(report, dict) else ()
    if not rows or not all(isinstance(fields, dict) for fields in rows):
        raise ValueError("not a table of cards")
    return {
        name: {key.lower(): str(value).strip() for key, value in fields.items()}
        for name, fields in report.items()
    }


def _rocm_smi_card(name: str, fields: dict[str, str], driver: str) -> AmdCard:
    names = [fields.get(key, "") for key in ("card series", "device name")]
    return AmdCard(
        name=name,
        address=fields.get("pci bus", "").lower(),
        unique_id=fields.get("unique id", ""),
        model=_model(names, fields.get("device id") or fields.get("gpu id", "")),
        memory=drivers.number(fields.get("vram total memory (b)")) or 0,
        used_memory=drivers.number(fields.get("vram total used memory (b)")),
        utilisation=drivers.number(fields.get("gpu use (%)")),
        driver=driver,
    )


def _document(text: str) -> Any:
    """Warnings may stand around it."""
    if not (start := re.search(r"\[\s*\{|\{", text)):
        raise ValueError("no JSON")
    return json.JSONDecoder().raw_decode(text, start.start())[0]


def _model(names: list[str], device_id: str) -> str:
    known = (name for name in names if not _NO_MODEL.fullmatch(name))
    return next(known, f"AMD GPU {device_id}".strip())
