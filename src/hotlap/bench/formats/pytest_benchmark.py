"""Reads the JSON of pytest-benchmark."""

from typing import Any

import msgspec
from msgspec import Struct

from hotlap.bench.results import LATENCY, Cell, CellResult, Sweep, measured, timed_status
from hotlap.bench.variants import settings_of


class _Stats(Struct):
    median: float
    data: list[float] = []


class _Test(Struct):
    fullname: str
    stats: _Stats
    params: dict[str, Any] | None = None
    extra_info: dict[str, Any] = {}


class _Commit(Struct):
    id: str | None = None
    dirty: bool = False
    project: str | None = None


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
        status, settings = timed_status(metrics), _settings(test, report)
        results.append(CellResult(cell, status, metrics, hardware=hardware, settings=settings))
    commit = report.commit_info.id or ""
    return Sweep(
        results=tuple(results),
        commit=commit if len(commit) >= 40 else "",  # Outside git it says "unversioned".
        dirty=report.commit_info.dirty,
    )


def _settings(test: _Test, report: _Report) -> dict[str, str]:
    """A fraction among the extra information is taken for something that the test measured."""
    extra = {name: one for name, one in test.extra_info.items() if not isinstance(one, float)}
    version = str(report.machine_info.get("python_version", "")).rpartition(".")[0]
    python = f"{report.machine_info.get('python_implementation', '')} {version}".strip()
    origin = {"project": report.commit_info.project, "python": python or None}
    return settings_of(origin | extra | (test.params or {}))
