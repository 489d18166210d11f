"""Reads the JSON of Google Benchmark."""

import re
from collections import defaultdict
from typing import Any, Literal

import msgspec
from msgspec import Struct

from hotlap.bench.results import LATENCY, SKIPPED, Cell, CellResult, Sweep, measured
from hotlap.bench.variants import settings_of

_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}
_BOOKKEEPING = frozenset(
    {"family_index", "per_family_instance_index", "repetitions", "repetition_index"}
    | {"threads", "iterations", "real_time", "cpu_time"}
)

_OF_MACHINE = frozenset(
    {"executable", "num_cpus", "mhz_per_cpu", "cpu_scaling_enabled", "aslr_enabled", "caches"}
    | {"load_avg", "library_version", "json_schema_version"}
)


class _Repetition(Struct):
    name: str
    run_name: str = ""
    family_index: int = 0
    aggregate_name: str = ""
    real_time: float = 0
    cpu_time: float = 0
    time_unit: Literal["ns", "us", "ms", "s"] = "ns"
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""


class _Report(Struct):
    benchmarks: list[dict[str, Any]]
    context: dict[str, Any] = {}


def read(records: list[Any]) -> Sweep | None:
    match records:
        case [{"benchmarks": _} as document]:
            return _sweep(msgspec.convert(document, _Report))
    return None


def _sweep(report: _Report) -> Sweep:
    rows: dict[str, dict[int, dict[str, list[dict[str, Any]]]]] = defaultdict(dict)
    for row in report.benchmarks:
        one = msgspec.convert(row, _Repetition)
        kinds = rows[one.run_name or one.name].setdefault(one.family_index, defaultdict(list))
        kinds[one.aggregate_name].append(row)
    hardware, settings = _hardware(report.context), _settings(report.context)
    results = []
    for name, families in rows.items():  # A program may register one name several times.
        for number, kinds in enumerate(families.values(), 1):
            if own := kinds[""] or kinds["median"] or kinds["mean"]:
                result = _result(name if number == 1 else f"{name} #{number}", own, hardware)
                results.append(msgspec.structs.replace(result, settings=settings))
    return Sweep(results=tuple(results))


def _settings(context: dict[str, Any]) -> dict[str, str]:
    """The program, and what `--benchmark_context` added."""
    *folders, program = re.split(r"[/\\]", str(context.get("executable", "")))
    added = {name: value for name, value in context.items() if name not in _OF_MACHINE}
    folder = next((one for one in folders[::-1] if one not in (".", "bin")), None)
    return settings_of(added | {"program": program or None, "program_folder": folder})


def _hardware(context: dict[str, Any]) -> str:
    """It names no model, and its clock rate changes from run to run. The caches tell CPUs apart."""
    caches = msgspec.convert(context.get("caches", []), list[dict[str, Any]])
    sizes = "/".join(str(cache.get("size")) for cache in caches)
    cpus = f"{context['num_cpus']} CPUs" if "num_cpus" in context else ""
    return ", ".join(filter(None, (cpus, sizes and f"caches of {sizes} bytes")))


def _result(name: str, rows: list[dict[str, Any]], hardware: str) -> CellResult:
    cell, values = Cell(model=name), defaultdict(list)
    for row in rows:
        one = msgspec.convert(row, _Repetition)
        if one.error_occurred or one.skipped:
            status = SKIPPED if one.skipped else "fail_to_run"
            return CellResult(cell, status, reason=one.error_message or one.skip_message)
        values[LATENCY].append(one.real_time * _MILLISECONDS[one.time_unit])
        values["cpu_time"].append(one.cpu_time * _MILLISECONDS[one.time_unit])
        for counter, value in row.items():
            if counter not in _BOOKKEEPING and type(value) in (int, float):
                values[counter].append(value)
    return CellResult(cell, "pass", measured(values), hardware=hardware)
