"""Reads PyTorch's benchmark format v3."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from hotlap.bench.results import LATENCY, PASSED, Cell, CellResult, Sweep, measured, timed_status
from hotlap.bench.variants import settings_of

_Key = tuple[Cell, str, frozenset[tuple[str, str]]]  # with the hardware and the settings


class _Benchmark(Struct):
    name: str
    mode: str | None = None
    dtype: str | None = None
    extra_info: dict[str, Any] | None = None


class _Model(Struct):
    name: str
    backend: str | None = None
    origins: list[str] | None = None
    extra_info: dict[str, Any] | None = None


class _Values(Struct):
    name: str
    benchmark_values: list[float | None] = []
    extra_info: dict[str, Any] | None = None


class _Runner(Struct):
    name: str = ""
    cpu_info: str = ""
    gpu_info: str = ""


class _Record(Struct):
    benchmark: _Benchmark
    metric: _Values
    model: _Model | None = None
    runners: list[_Runner] = []


def read(records: list[Any]) -> Sweep | None:
    match records:
        case [{"metric": _, "benchmark": _}, *_]:
            return _sweep(records)
    return None


def _sweep(records: list[Any]) -> Sweep:
    """A record holds one metric. Those of one model and its settings make one result."""
    values: dict[_Key, dict[str, list[float]]] = defaultdict(dict)
    statuses: dict[_Key, str] = {}
    for record in msgspec.convert(records, list[_Record], strict=False):
        name, extra = record.metric.name, record.metric.extra_info or {}
        words = extra.get("benchmark_values") if name == "accuracy" else None
        key = _cell(record, bool(words)), _hardware(record), frozenset(_settings(record).items())
        found = values[key]
        if words:
            said = [statuses.get(key, "pass"), *msgspec.convert(words, list[str])]
            statuses[key] = max(said, key=lambda one: (one not in PASSED, one != "pass"))
        else:
            name += f"[{extra['method']}]" if "method" in extra else ""
            numbers = [one for one in record.metric.benchmark_values if one is not None]
            found.setdefault(name, []).extend(numbers)
    return Sweep(results=tuple(_results(values, statuses)))


def _results(
    values: dict[_Key, dict[str, list[float]]], statuses: dict[_Key, str]
) -> list[CellResult]:
    for cell, hardware, settings in statuses:
        timed = msgspec.structs.replace(cell, kind="performance"), hardware, settings
        # Without a timing, they are the accuracy run's counters.
        if timed in values and LATENCY not in values[timed]:
            values[cell, hardware, settings] = values.pop(timed)
    results = []
    for (cell, hardware, settings), found in values.items():
        metrics = measured(found)
        status = statuses.get((cell, hardware, settings)) or timed_status(metrics)
        stated = dict(sorted(settings))
        results.append(CellResult(cell, status, metrics, hardware=hardware, settings=stated))
    return results


def _settings(record: _Record) -> dict[str, str]:
    of_benchmark, of_metric = record.benchmark.extra_info or {}, record.metric.extra_info or {}
    if "args" in of_benchmark:  # vLLM puts the run's other measurements beside each metric.
        of_metric = {name: one for name, one in of_metric.items() if isinstance(one, str | bool)}
    of_model = (record.model and record.model.extra_info) or {}
    stated = {"benchmark": record.benchmark.name} | of_metric | of_model | of_benchmark
    used = ("device", "method", "benchmark_values")
    return settings_of({name: value for name, value in stated.items() if name not in used})


def _cell(record: _Record, is_accuracy: bool) -> Cell:
    benchmark, model = record.benchmark, record.model or _Model(record.benchmark.name)
    return Cell(
        suite=next(filter(None, model.origins or ()), benchmark.name),
        model=model.name,
        backend=model.backend or "",
        dtype=benchmark.dtype or "",
        mode=benchmark.mode or "",
        device=str((benchmark.extra_info or {}).get("device") or ""),
        kind="accuracy" if is_accuracy else "performance",
    )


def _hardware(record: _Record) -> str:
    return ", ".join(sorted({one.gpu_info or one.cpu_info or one.name for one in record.runners}))
