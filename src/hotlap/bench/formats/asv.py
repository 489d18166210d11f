"""Reads a result file of airspeed velocity (asv), which is of one commit and one environment."""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hotlap.bench.results import LATENCY, SKIPPED, Cell, CellResult, Metric, Sweep, measured, metric
from hotlap.bench.variants import settings_of, without_addresses
from hotlap.common.text import read_json_object

_INDEX = "benchmarks.json"  # above the machines' folders; only this has the units
_OF_MACHINE = frozenset({"arch", "cpu", "num_cpu", "os", "ram"})
_TYPES = {"time": "time", "timeraw": "time", "mem": "memory", "peakmem": "peakmemory"}


class _File(Struct):
    commit_hash: str
    result_columns: list[str]
    results: dict[str, list[Any]]
    params: dict[str, Any] = {}
    env_vars: dict[str, Any] = {}


class _Row(Struct):
    """Its lists have an item for each combination of the parameters."""

    result: list[float | None] | None = None  # NaN for a skip, and None for a failure
    params: list[list[str]] = []
    version: str | None = None  # a digest of the benchmark's code
    samples: list[list[float] | None] | None = None


class _Description(Struct):
    type: str = ""
    unit: str = ""


def is_auxiliary(file: Path, _: Path) -> bool:
    return file.name == "machine.json" or (
        file.name == _INDEX and any(file.parent.glob("*/machine.json"))
    )


def read(records: list[Any], file: Path) -> Sweep | None:
    match records:
        case [{"commit_hash": _, "results": _, "version": 1}]:
            raise ValueError("they are in the format of asv 0.4, which `asv update` converts")
        case [{"commit_hash": _, "results": _, "result_columns": _} as document]:
            index = file.absolute().parent.parent / _INDEX
            descriptions = read_json_object(index) if index.is_file() else {}
            return _sweep(msgspec.convert(document, _File), descriptions)
    return None


def _sweep(file: _File, descriptions: dict[str, Any]) -> Sweep:
    cores = file.params.get("num_cpu")
    hardware = ", ".join(filter(None, (str(file.params.get("cpu", "")), cores and f"{cores} CPUs")))
    stated = {name: one for name, one in file.params.items() if name not in _OF_MACHINE}
    results: list[CellResult] = []
    for name, columns in file.results.items():
        row = msgspec.convert(dict(zip(file.result_columns, columns, strict=False)), _Row)
        description = msgspec.convert(descriptions.get(name, {}), _Description)
        settings = settings_of(stated | file.env_vars | {"version": row.version})
        found = _results(name, row, description)
        results += (replace(one, hardware=hardware, settings=settings) for one in found)
    return Sweep(results=tuple(results), commit=file.commit_hash)


def _results(name: str, row: _Row, description: _Description) -> Iterator[CellResult]:
    combinations = list(itertools.product(*row.params))
    nothing = [None] * len(combinations)
    if len(row.result or nothing) != len(nothing) or len(row.samples or nothing) != len(nothing):
        raise ValueError(f"{name} lacks one result for each combination of its parameters")
    columns = zip(combinations, row.result or nothing, row.samples or nothing, strict=True)
    for parameters, value, samples in columns:
        cell = Cell(model=without_addresses(f"{name}({', '.join(parameters)})").removesuffix("()"))
        if value is None:
            yield CellResult(cell, "fail_to_run", reason="it failed under asv")
        elif math.isnan(value):
            yield CellResult(cell, SKIPPED, reason="asv skipped it")
        else:
            metrics = _metrics(name, samples or [value], description)
            yield CellResult(cell, "pass" if metrics else "fail_to_run", metrics)


def _metrics(name: str, values: list[float], description: _Description) -> dict[str, Metric]:
    function = name.rpartition(".")[2]
    prefix = re.match(r"(?i:timeraw|time|peakmem|mem)(?=[_A-Z])|", function)
    kind = description.type or _TYPES.get(prefix[0].lower() if prefix else "", "track")
    if kind == "time":
        return measured({LATENCY: [1e3 * one for one in values]})
    if kind == "track":  # Each has a meaning and a unit of its own.
        key, unit = function, description.unit.removeprefix("unit")
    else:
        key, unit = kind.replace("peak", "peak_"), "bytes"
    found = measured({key: values})
    return {name: metric(name, one.value, one.samples, unit) for name, one in found.items()}
