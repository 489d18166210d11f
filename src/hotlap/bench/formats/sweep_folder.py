"""Keeps a sweep in a folder: everything as JSON, and beside it PyTorch's CSV files."""

import functools
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from hotlap.bench.formats import pytorch_csv
from hotlap.bench.results import SKIPPED, Cell, CellResult, Sweep
from hotlap.bench.variants import results_told_apart
from hotlap.common.errors import HotlapError
from hotlap.common.text import read_text

OWN_FILE = "hotlap-results.json"

_file_name = functools.cache(pytorch_csv.file_name)


def save_sweep(sweep: Sweep, folder: Path, only: Cell | None = None) -> None:
    """With `only`, the other cells' CSV files are taken to be up to date."""
    write_file(folder / OWN_FILE, msgspec.json.encode(sweep))
    for name, results in by_csv_name(sweep).items():
        if only is None or name == _file_name(only):
            write_file(folder / name, pytorch_csv.write_csv(results).encode())


def by_csv_name(sweep: Sweep) -> dict[str, list[CellResult]]:
    tables = defaultdict(list)
    has_settings = any(one.settings for one in sweep.results)  # A row has no place for them.
    for result in results_told_apart(sweep.results) if has_settings else sweep.results:
        if result.status != SKIPPED:
            tables[_file_name(result.cell)].append(result)
    return tables


def load_sweep(folder: Path) -> Sweep | None:
    file = folder / OWN_FILE
    if not file.exists():
        return None
    try:
        return msgspec.json.decode(read_text(file, any_size=True), type=Sweep)
    except msgspec.DecodeError as error:
        fix = "remove it, or use another folder"
        raise HotlapError(f"cannot read {file}: {error}; {fix}") from None


def read(records: list[Any]) -> Sweep | None:
    match records:
        case [{"format": _, "results": _} as document]:
            return msgspec.convert(document, Sweep)
    return None


def write_file(file: Path, content: bytes) -> None:
    """Whole or not at all."""
    unfinished = file.with_name(f".{file.name}.part")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished.write_bytes(content)
        unfinished.replace(file)
    except OSError as error:
        raise HotlapError(f"cannot write {file}: {error.strerror}; choose another place") from None
