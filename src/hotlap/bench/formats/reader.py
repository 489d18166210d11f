"""Tells what format a file, a folder or a command's output has, and reads it."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hotlap.bench.formats import pytorch_csv, pytorch_v3
from hotlap.bench.formats.sweep_folder import OWN_FILE, by_csv_name, load_sweep, read_file
from hotlap.bench.results import LATENCY, PASSED, SKIPPED, Cell, CellResult, Metric, Sweep
from hotlap.common.errors import HotlapError, Position, invalid

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
_EXPECTED = (
    "expected a CSV with the columns name and speedup, abs_latency or accuracy, or the JSON of "
    "Hotlap, PyTorch's benchmark format v3, pytest-benchmark or Google Benchmark"
)
_SPACE = re.compile(r"\s*")


def read_path(path: Path, warn: Callable[[str], None]) -> list[Sweep]:
    """A file, or all the results under a folder."""
    if not path.is_dir():
        if (sweep := _parse(read_file(path), str(path))) is None:
            raise invalid(Position(str(path)), f"these are not benchmark results; {_EXPECTED}")
        return [sweep]
    sweeps = []
    for file in _result_files(path, warn):
        if (sweep := _parse(read_file(file), str(file))) is not None:
            sweeps.append(sweep)
        elif pytorch_csv.has_dynamo_name(file):
            raise invalid(Position(str(file)), f"found no header; {_EXPECTED}")
        else:
            warn(f"passed over {file}, which holds no benchmark results")
    return sweeps


def _result_files(folder: Path, warn: Callable[[str], None]) -> Iterator[Path]:
    """Hotlap and PyTorch both write the same results twice, as CSV and as JSON."""
    copies: dict[Path, list[CellResult]] = {}
    for own in folder.rglob(OWN_FILE):
        tables = by_csv_name(load_sweep(own.parent) or Sweep(results=()))
        copies |= {own.with_name(name): results for name, results in tables.items()}
    for file in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        if hidden or file.suffix.lower() not in _SUFFIXES or not file.is_file():
            continue
        if file in copies:
            if read_file(file) != pytorch_csv.write_csv(copies[file]):
                warn(f"passed over {file}, which was changed; remove {OWN_FILE} to use it")
            continue
        table = file.with_suffix(".csv")
        if file == table or not (pytorch_csv.has_dynamo_name(table) and table.exists()):
            yield file


def _parse(text: str, name: str) -> Sweep | None:
    if not text.strip():  # PyTorch's script makes its files before it has anything to write.
        return Sweep(results=())
    if not re.match(r'\s*(?:\{|\[\s*(?:[{\]"\d]|\Z))', text):
        results = pytorch_csv.read_csv(text, name)
        return None if results is None else Sweep(results=tuple(results))
    try:
        return _from_json(list(_documents(text)))
    except json.JSONDecodeError as error:
        at = Position(name, error.lineno, error.colno)
        raise invalid(at, f"this is not valid JSON ({error.msg}); correct it here") from None
    except (msgspec.ValidationError, RecursionError, ValueError) as error:
        raise invalid(Position(name), f"cannot read these results: {error}; correct it") from None


def _documents(text: str) -> Iterator[Any]:
    """One, or one after another."""
    decoder, offset = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, offset)) and space.end() < len(text):
        document, offset = decoder.raw_decode(text, space.end())
        yield document


def _from_json(documents: list[Any]) -> Sweep | None:
    records = [one for each in documents for one in (each if isinstance(each, list) else [each])]
    first = records[0] if records and isinstance(records[0], dict) else {}
    if "metric" in first and "benchmark" in first:
        return pytorch_v3.read_v3(records)
    if len(records) > 1:
        return None
    if "format" in first and "results" in first:
        return msgspec.convert(first, Sweep)
    if "benchmarks" not in first:
        return None
    if "machine_info" in first or "fullname" in str(first["benchmarks"])[:2000]:
        return pytorch_v3.read_pytest_benchmark(first)
    return pytorch_v3.read_google_benchmark(first)


def read_cell_output(cell: Cell, stdout: str, csv_file: Path | None = None) -> CellResult:
    """What a command found: the CSV that it wrote, or else the last JSON that it printed."""
    if csv_file and csv_file.is_file() and csv_file.stat().st_size:
        return _own_result(cell, read_path(csv_file, print)[0])
    document = _last_json(stdout)
    try:
        if sweep := _from_json([document]):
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
    results = [one for one in sweep.results if one.cell.model == cell.model] or sweep.results
    if not results:
        raise HotlapError("the command reported no results")
    if len({one.cell.model for one in results}) == 1:
        of_kind = [one for one in results if one.cell.kind == cell.kind] or results
        return replace(of_kind[-1], cell=cell)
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
    metrics = pytorch_v3.measured(values)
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
