"""Reads the JSON of github-action-benchmark's `customSmallerIsBetter` and its opposite."""

import re
from collections import Counter, defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from hotlap.bench.results import LATENCY, Cell, CellResult, Metric, Sweep, metric

_MILLISECONDS = {
    r"ns|nsecs?|nanoseconds?": 1e-6,
    r"[uµμ]s|usecs?|microseconds?": 1e-3,
    r"ms|msecs?|milliseconds?": 1.0,
    r"s|secs?|seconds?": 1e3,
}


class _Entry(Struct):
    name: str
    unit: str
    value: float | None
    extra: Any = None  # any text for the chart's tooltip


def read(records: list[Any]) -> Sweep | None:
    match records:
        case [{"name": _, "unit": _, "value": _}, *_]:
            return _sweep(msgspec.convert(records, list[_Entry], strict=False))
    return None


def _sweep(entries: list[_Entry]) -> Sweep:
    """`extra` may change with every run, so it is a setting only where nothing else differs."""
    units = defaultdict(set)
    for entry in entries:
        units[entry.name].add(_measure(entry)[0])
    counts = Counter((entry.name, entry.unit) for entry in entries)
    results = []
    for entry in entries:
        name, found = _measure(entry)
        cell = Cell(model=entry.name).with_settings(
            {"metric": name} if len(units[entry.name]) > 1 else {}
        )
        is_repeated = counts[entry.name, entry.unit] > 1 and entry.extra is not None
        settings = {"extra": str(entry.extra)} if is_repeated else {}
        if found:
            results.append(CellResult(cell, "pass", {name: found}, settings=settings))
        else:
            reason = f"its value is {entry.value}"
            results.append(CellResult(cell, "fail_to_run", reason=reason, settings=settings))
    return Sweep(results=tuple(results))


def _measure(entry: _Entry) -> tuple[str, Metric | None]:
    """Which way is better is in the workflow and not in the file, so the words must show it."""
    unit = entry.unit.strip()
    scales = (
        by for one, by in _MILLISECONDS.items() if re.fullmatch(f"(?i:{one})(/op|/iter)?", unit)
    )
    scale = next(scales, None)
    name = LATENCY if scale else unit or "value"
    if entry.value is None or not abs(entry.value) < 1e300:
        return name, None
    if scale:
        return name, metric(LATENCY, entry.value * scale)
    return name, metric(entry.name, entry.value, unit=unit)
