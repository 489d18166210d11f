"""Makes a cell's result of what its command printed or wrote."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hotlap.bench.formats.reader import read_json, read_path
from hotlap.bench.results import (
    LATENCY,
    PASSED,
    SKIPPED,
    Cell,
    CellResult,
    Metric,
    Sweep,
    measured,
)
from hotlap.bench.variants import results_told_apart
from hotlap.common.errors import HotlapError


def read_cell_output(cell: Cell, stdout: str, csv_file: Path | None = None) -> CellResult:
    """What a command found: the CSV that it wrote, or else the last JSON that it printed."""
    if csv_file and csv_file.is_file() and csv_file.stat().st_size:
        return _own_result(cell, read_path(csv_file, print)[0])
    document = _last_json(stdout)
    try:
        if sweep := read_json([document]):
            return _own_result(cell, sweep)
        return _plain_result(cell, msgspec.convert(document, dict[str, Any]))
    except msgspec.ValidationError as error:
        raise HotlapError(f"cannot read the JSON that the command printed: {error}") from None


def _last_json(stdout: str) -> Any:
    """It starts a line, and may have other output before and after it."""
    decoder, last, end = json.JSONDecoder(), None, 0
    for start in re.finditer(r"^(?:\{|\[\s*\{)", stdout, re.MULTILINE):
        try:
            if start.start() >= end:
                last, end = decoder.raw_decode(stdout, start.start())
        except (ValueError, RecursionError):
            continue
    if last is None:
        raise HotlapError('the command printed no JSON; print, say, {"latency_ms": [1.9, 2.1]}')
    return last


def _own_result(cell: Cell, sweep: Sweep) -> CellResult:
    """One command may report several benchmarks. Their metrics then carry their names."""
    names = (cell.model, cell.model.partition("[")[0])  # with and without the suite's own axes
    own = [one for one in sweep.results if one.cell.model in names]
    results = results_told_apart(own or sweep.results)
    if not results:
        raise HotlapError("the command reported no results")
    if len({one.cell.model for one in results}) == 1:
        of_kind = [one for one in results if one.cell.kind == cell.kind] or results
        return replace(of_kind[-1], cell=cell, settings={})
    if failed := next((one for one in results if not one.passed), None):
        return CellResult(cell, failed.status, reason=f"{failed.cell.model}: {failed.reason}")
    metrics = {
        f"{one.cell.model}:{name}": found for one in results for name, found in one.metrics.items()
    }
    return CellResult(cell, "pass", metrics, hardware=results[0].hardware)


class _Printed(msgspec.Struct):
    status: str = ""
    reason: str = ""
    batch_size: int = 0
    hardware: str = ""
    baseline_ms: tuple[float, ...] = ()


def _check_numbers(
    document: dict[str, Any], values: dict[str, list[float]], metrics: dict[str, Metric]
) -> None:
    """A number that is dropped in silence is one that no comparison will judge."""
    for name, value in document.items():
        if name in ("latency_ms", LATENCY, "speedup"):
            timing = metrics.get(LATENCY if name == "latency_ms" else name)
            if not timing or timing.value <= 0:
                raise HotlapError(f"{name} is {json.dumps(value)[:40]}; print numbers above zero")
        elif values.get(name) and name not in metrics:
            raise HotlapError(f"{name} is {json.dumps(value)[:40]}, which is not finite")


def _plain_result(cell: Cell, document: dict[str, Any]) -> CellResult:
    said = msgspec.convert(document, _Printed)
    values = {}
    for name, value in document.items():
        numbers = value if isinstance(value, list) else [value]
        if name not in said.__struct_fields__ and all(type(n) in (int, float) for n in numbers):
            values[LATENCY if name == "latency_ms" else name] = numbers
    metrics = measured(values)
    status = said.status.lower() if said.status.lower() in (*PASSED, SKIPPED) else said.status
    if not status or status in PASSED:
        _check_numbers(document, values, metrics)
    if not metrics and not status:
        raise HotlapError('the command\'s JSON has neither a number nor a "status"')
    return CellResult(
        cell,
        status or "pass",
        metrics,
        said.reason,
        baseline=said.baseline_ms,
        batch_size=said.batch_size,
        hardware=said.hardware,
    )
