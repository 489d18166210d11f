"""Reads other tools' JSON: PyTorch's benchmark format v3, pytest-benchmark and Google Benchmark."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, Literal

import msgspec
from msgspec import Struct

from hotlap.bench.results import LATENCY, PASSED, SKIPPED, Cell, CellResult, Metric, Sweep, metric

_MOST_SAMPLES = 1000
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}
_GOOGLE_BOOKKEEPING = frozenset(
    {"family_index", "per_family_instance_index", "repetitions", "repetition_index"}
    | {"threads", "iterations", "real_time", "cpu_time"}
)


def measured(values: Mapping[str, Sequence[float]]) -> dict[str, Metric]:
    """Leaves out what is not finite. Of very many samples, it keeps an even selection."""
    metrics = {}
    for name, all_values in values.items():
        if finite := [float(value) for value in all_values if abs(value) < 1e300]:
            samples = finite[:: math.ceil(len(finite) / _MOST_SAMPLES)] if len(finite) > 1 else ()
            metrics[name] = metric(name, median(finite), tuple(samples))
    return metrics


def timed_status(metrics: Mapping[str, Metric]) -> str:
    """A run that gives no numbers, or takes no time, has failed."""
    timings = [metrics[name].value for name in (LATENCY, "speedup") if name in metrics]
    return "pass" if metrics and (not timings or max(timings) > 0) else "fail_to_run"


class _Benchmark(Struct):
    name: str
    mode: str | None = None
    dtype: str | None = None
    extra_info: dict[str, Any] | None = None


class _Model(Struct):
    name: str
    backend: str | None = None
    origins: list[str] | None = None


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


def read_v3(records: list[Any]) -> Sweep:
    """A record holds one metric. Those of one model make one result."""
    values: dict[tuple[Cell, str], dict[str, list[float]]] = defaultdict(dict)
    statuses: dict[tuple[Cell, str], str] = {}
    for record in msgspec.convert(records, list[_Record], strict=False):
        name, extra = record.metric.name, record.metric.extra_info or {}
        words = extra.get("benchmark_values") if name == "accuracy" else None
        key = _v3_cell(record, bool(words)), _v3_hardware(record)
        found = values[key]
        if words:
            said = [statuses.get(key, "pass"), *msgspec.convert(words, list[str])]
            statuses[key] = max(said, key=lambda one: (one not in PASSED, one != "pass"))
        else:
            name += f"[{extra['method']}]" if "method" in extra else ""
            numbers = [one for one in record.metric.benchmark_values if one is not None]
            found.setdefault(name, []).extend(numbers)
    return Sweep(results=tuple(_v3_results(values, statuses)))


def _v3_results(
    values: dict[tuple[Cell, str], dict[str, list[float]]], statuses: dict[tuple[Cell, str], str]
) -> list[CellResult]:
    for cell, hardware in statuses:
        timed = msgspec.structs.replace(cell, kind="performance"), hardware
        # Without a timing, they are the accuracy run's counters.
        if timed in values and LATENCY not in values[timed]:
            values[cell, hardware] = values.pop(timed)
    results = []
    for (cell, hardware), found in values.items():
        metrics = measured(found)
        status = statuses.get((cell, hardware)) or timed_status(metrics)
        results.append(CellResult(cell, status, metrics, hardware=hardware))
    return results


def _v3_cell(record: _Record, is_accuracy: bool) -> Cell:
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


def _v3_hardware(record: _Record) -> str:
    return ", ".join(sorted({one.gpu_info or one.cpu_info or one.name for one in record.runners}))


class _Stats(Struct):
    median: float
    data: list[float] = []


class _Test(Struct):
    fullname: str
    stats: _Stats


class _Commit(Struct):
    id: str | None = None
    dirty: bool = False


class _PytestReport(Struct):
    benchmarks: list[_Test]
    machine_info: dict[str, Any] = {}
    commit_info: _Commit = msgspec.field(default_factory=_Commit)


def read_pytest_benchmark(document: dict[str, Any]) -> Sweep:
    report = msgspec.convert(document, _PytestReport)
    cpu = report.machine_info.get("cpu")
    hardware = str(cpu.get("brand_raw", "")) if isinstance(cpu, dict) else ""
    results = []
    for test in report.benchmarks:
        seconds = test.stats.data or [test.stats.median]
        metrics = measured({LATENCY: [1e3 * one for one in seconds]})
        cell = Cell(model=test.fullname)
        results.append(CellResult(cell, timed_status(metrics), metrics, hardware=hardware))
    commit = report.commit_info.id or ""
    return Sweep(
        results=tuple(results),
        commit=commit if len(commit) >= 40 else "",  # Outside git it says "unversioned".
        dirty=report.commit_info.dirty,
    )


class _Repetition(Struct):
    name: str
    run_name: str = ""
    aggregate_name: str = ""
    real_time: float = 0
    cpu_time: float = 0
    time_unit: Literal["ns", "us", "ms", "s"] = "ns"
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""


class _GoogleReport(Struct):
    benchmarks: list[dict[str, Any]]
    context: dict[str, Any] = {}


def read_google_benchmark(document: dict[str, Any]) -> Sweep:
    report = msgspec.convert(document, _GoogleReport)
    rows: dict[str, dict[str, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    for row in report.benchmarks:
        one = msgspec.convert(row, _Repetition)
        rows[one.run_name or one.name][one.aggregate_name].append(row)
    hardware = _google_hardware(report.context)
    chosen = {name: kinds[""] or kinds["median"] or kinds["mean"] for name, kinds in rows.items()}
    return Sweep(
        results=tuple(_google_result(name, own, hardware) for name, own in chosen.items() if own)
    )


def _google_hardware(context: dict[str, Any]) -> str:
    """It names no model, and its clock rate changes from run to run. The caches tell CPUs apart."""
    caches = msgspec.convert(context.get("caches", []), list[dict[str, Any]])
    sizes = "/".join(str(cache.get("size")) for cache in caches)
    cpus = f"{context['num_cpus']} CPUs" if "num_cpus" in context else ""
    return ", ".join(filter(None, (cpus, sizes and f"caches of {sizes} bytes")))


def _google_result(name: str, rows: list[dict[str, Any]], hardware: str) -> CellResult:
    cell, values = Cell(model=name), defaultdict(list)
    for row in rows:
        one = msgspec.convert(row, _Repetition)
        if one.error_occurred or one.skipped:
            status = SKIPPED if one.skipped else "fail_to_run"
            return CellResult(cell, status, reason=one.error_message or one.skip_message)
        values[LATENCY].append(one.real_time * _MILLISECONDS[one.time_unit])
        values["cpu_time"].append(one.cpu_time * _MILLISECONDS[one.time_unit])
        for counter, value in row.items():
            if counter not in _GOOGLE_BOOKKEEPING and type(value) in (int, float):
                values[counter].append(value)
    return CellResult(cell, "pass", measured(values), hardware=hardware)
