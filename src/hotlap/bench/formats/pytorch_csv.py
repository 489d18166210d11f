"""Reads and writes the CSV files of PyTorch's dynamo benchmarks."""

import csv
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from hotlap.bench.formats.csv_table import CsvRow, CsvTable, read_table
from hotlap.bench.results import COUNTERS, DYNAMO_METRICS, LATENCY, Cell, CellResult, Sweep, metric
from hotlap.bench.variants import settings_of
from hotlap.common.errors import invalid

_TIMINGS = ("speedup", LATENCY)
_FILE_NAME = re.compile(
    r"""(?:aot_inductor|inductor_(?P<backend>eager|inductor|.+?(?=_timm_models_)|.+))
    _(?P<suite>.+)_(?P<dtype>[^_]+)_(?P<mode>inference|training)
    _(?P<device>.+)_(?:performance|accuracy)\.csv""",
    re.VERBOSE,
)
_READ = frozenset({"", "dev", "name", "batch_size", "tag", "accuracy", *DYNAMO_METRICS})
_FRACTION = re.compile(r"[+-]?\d*[.,]\d[\d.,e+-]*")
_NOT_A_SETTING = re.compile(
    r"[-_]?(?:run|repeat|trial)[-_]?\d+|^\d+(?=_)|_(?:performance|accuracy)\.csv"
)
_FORMULA = re.compile(r"[=+\-@\t\r]")


def file_name(cell: Cell) -> str:
    """As PyTorch's macOS script names them."""
    backend = cell.backend if cell.backend in ("", "aot_inductor") else f"inductor_{cell.backend}"
    is_unset = cell.dtype == "float32" or (not cell.dtype and cell.suite and cell.mode)
    dtype = "notset" if is_unset else cell.dtype
    words = filter(None, (backend, cell.suite, dtype, cell.mode, cell.device, cell.kind))
    return re.sub(r"[^\w.+-]", "-", "_".join(words))[-200:] + ".csv"


def write_csv(results: Sequence[CellResult]) -> str:
    """The results share a file name. As in PyTorch's files, a failed timing is a row of zeros."""
    is_accuracy = results[0].cell.kind == "accuracy"
    columns = COUNTERS if is_accuracy else tuple(DYNAMO_METRICS)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["dev", "name", "batch_size", *(["accuracy"] if is_accuracy else []), *columns])
    for one in results:
        labels = [_as_text(one.cell.device), _as_text(one.cell.model), one.batch_size]
        if is_accuracy:
            writer.writerow([*labels, _as_text(one.status), *(_field(one, n) for n in columns)])
        elif not one.passed:
            writer.writerow([*labels, *[0] * len(columns)])
        elif one.metrics.keys() & _TIMINGS:  # Without one, its row would read as a failure.
            writer.writerow([*labels, *(_field(one, name) for name in columns)])
    return text.getvalue()


def _field(result: CellResult, name: str) -> str:
    if name not in result.metrics:
        return "" if name in _TIMINGS else "0"
    value = result.metrics[name].value
    if name in COUNTERS:
        return f"{value:.0f}"
    return f"{value:.6g}" if 0 < value < 0.001 else f"{value:.6f}"


def _as_text(text: str) -> str:
    """A spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def has_dynamo_name(path: Path) -> bool:
    return path.name.endswith(("_performance.csv", "_accuracy.csv"))


def read(text: str, name: str) -> Sweep | None:
    """None if the text has no header of PyTorch's."""
    table = read_table(text, name, _is_header, DYNAMO_METRICS)
    if table is None:
        return None
    named = _cell_in_name(Path(name).name)
    # PyTorch's files have their settings in their names, of which not all forms are known here.
    is_unread = has_dynamo_name(Path(name)) and not named.suite
    of_file = {"file": _NOT_A_SETTING.sub("", Path(name).name)} if is_unread else {}
    results = (
        replace(_result(table, row, named), settings=of_file | _settings(row)) for row in table.rows
    )
    return Sweep(results=tuple(results))


def _settings(row: CsvRow) -> dict[str, str]:
    """The further columns. A fraction is taken for a measurement."""
    further = ((name, text) for name, text in row.fields.items() if text and name not in _READ)
    return settings_of({name: text for name, text in further if not _FRACTION.fullmatch(text)})


def _is_header(columns: list[str]) -> bool:
    return "name" in columns and not {"accuracy", *_TIMINGS}.isdisjoint(columns)


def _cell_in_name(name: str) -> Cell:
    if not (found := _FILE_NAME.fullmatch(name)):
        return Cell(model="")
    return Cell(
        suite=found["suite"],
        model="",
        backend=found["backend"] or "aot_inductor",
        dtype="float32" if found["dtype"] == "notset" else found["dtype"],
        mode=found["mode"],
        device=found["device"],
    )


def _result(table: CsvTable, row: CsvRow, named: Cell) -> CellResult:
    cell = _cell(row, named)
    numbers = {name: table.number(row, name) for name in DYNAMO_METRICS}
    values = {name: n for name, n in numbers.items() if n is not None and math.isfinite(n)}
    if negative := [name for name in _TIMINGS if values.get(name, 0) < 0]:
        raise invalid(row.at, f"{negative[0]} is below zero; correct it, or write 0 for a failure")
    size = table.number(row, "batch_size") if row.fields.get("batch_size", "")[:1].isdigit() else 0
    batch_size = int(min(size or 0, 2**53))
    if cell.kind == "accuracy":
        status = _status(row)
    elif values.get("speedup", values.get(LATENCY)):
        status = "pass"
    else:
        return CellResult(
            cell, "fail_to_run", reason="its row has no timing", batch_size=batch_size
        )
    # Zero is a count like any other, but of a time or a size it means "not measured".
    metrics = {name: metric(name, n) for name, n in values.items() if n or name in COUNTERS}
    return CellResult(cell, status, metrics, batch_size=batch_size)


def _cell(row: CsvRow, named: Cell) -> Cell:
    if not (model := row.fields["name"]):
        raise invalid(row.at, "this row has no name; give it one, or remove it")
    if model.startswith("'") and _FORMULA.match(model, 1):
        model = model[1:]
    if (tag := row.fields.get("tag", "")).strip("0."):
        model += f"[{tag}]"
    device = row.fields.get("dev", "").lower()
    return replace(
        named,
        model=model,
        device=named.device if named.device.startswith(device) else device,
        kind="accuracy" if "accuracy" in row.fields else "performance",
    )


def _status(row: CsvRow) -> str:
    status = row.fields["accuracy"]
    if status and not status.strip("0.,"):
        return "fail_to_run"
    if not re.match(r"[A-Za-z]", status):
        fix = 'write a status such as "pass" or "fail_accuracy"'
        raise invalid(row.at, f"accuracy is {status[:40]!r}; {fix}")
    return "OOM" if status.upper() == "OOM" else status.lower()
