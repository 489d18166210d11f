"""Reads the JSON of pytest-benchmark."""

from typing import Any

import msgspec
from msgspec import Struct

from hotlap.bench.results import LATENCY, Cell, CellResult, Sweep, measured, timed_status


class _Stats(Struct):
    median: float
    data: list[float] = []


class _Test(Struct):
    fullname: str
    stats: _Stats


class _Commit(Struct):
    id: str | None = None
    dirty: bool = False


class _Report(Struct):
    benchmarks: list[_Test]
    machine_info: dict[str, Any] = {}
    commit_info: _Commit = msgspec.field(default_factory=_Commit)


def read(records: list[Any]) -> Sweep | None:
    match records:
        case [{"benchmarks": tests} as document]:
            if "machine_info" in document or "fullname" in str(tests)[:2000]:
                return _sweep(msgspec.convert(document, _Report))
    return None


def _sweep(report: _Report) -> Sweep:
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
