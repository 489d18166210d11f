"""Tells what format a file of results has, and reads it."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import msgspec

from hotlap.bench.formats import (
    action_benchmark,
    asv,
    criterion,
    google_benchmark,
    pytest_benchmark,
    pytorch_csv,
    pytorch_v3,
    serving,
    sweep_folder,
)
from hotlap.bench.formats.sweep_folder import OWN_FILE, by_csv_name, load_sweep
from hotlap.bench.results import CellResult, Sweep
from hotlap.common.errors import Position, invalid
from hotlap.common.text import invalid_json, read_text


class _FolderFormat(Protocol):
    def read(self, records: list[Any], file: Path, /) -> Sweep | None: ...

    def is_auxiliary(self, file: Path, top: Path, /) -> bool: ...


# A format is one file and one line here. Its reader gives None for what is not its own, and the
# first that gives a sweep decides. A text format gets the file's text and name.
_TEXT_FORMATS: dict[str, Callable[[str, str], Sweep | None]] = {
    "a CSV with the columns name and speedup, abs_latency or accuracy": pytorch_csv.read,
}
# A JSON format gets the file's documents, with the items of a list in its place.
_JSON_FORMATS: dict[str, Callable[[list[Any]], Sweep | None]] = {
    "Hotlap": sweep_folder.read,
    "PyTorch's benchmark format v3": pytorch_v3.read,
    "pytest-benchmark": pytest_benchmark.read,
    "Google Benchmark": google_benchmark.read,
    "vLLM's and SGLang's serving benchmarks": serving.read,
    "github-action-benchmark": action_benchmark.read,
}
# These spread a result over several files. They also get the path, and say which files of a folder
# are not to be read by themselves.
_FOLDER_FORMATS: dict[str, _FolderFormat] = {"asv": asv, "Criterion": criterion}

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")  # of the files that are read in a folder
_JSON_NAMES = " or ".join(", ".join([*_JSON_FORMATS, *_FOLDER_FORMATS]).rsplit(", ", 1))
_EXPECTED = f"expected {', '.join(_TEXT_FORMATS)}, or the JSON of {_JSON_NAMES}"
_SPACE = re.compile(r"\s*")


def read_path(path: Path, warn: Callable[[str], None]) -> list[Sweep]:
    """A file, or all the results under a folder."""
    if not path.is_dir():
        if (sweep := _read_file(path)) is None:
            raise invalid(Position(str(path)), f"these are not benchmark results; {_EXPECTED}")
        return [sweep]
    sweeps = []
    for file in _result_files(path, warn):
        if (sweep := _read_file(file)) is not None:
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
        if any(one.is_auxiliary(file, folder) for one in _FOLDER_FORMATS.values()):
            continue
        if file in copies:
            if read_text(file, any_size=True) != pytorch_csv.write_csv(copies[file]):
                warn(f"passed over {file}, which was changed; remove {OWN_FILE} to use it")
            continue
        table = file.with_suffix(".csv")
        if file == table or not (pytorch_csv.has_dynamo_name(table) and table.exists()):
            yield file


def _read_file(file: Path) -> Sweep | None:
    """Of any size: samples outgrow the limit that suits a settings file."""
    text, name = read_text(file, any_size=True), str(file)
    if not text.strip():  # PyTorch's script makes its files before it has anything to write.
        return Sweep(results=())
    if not re.match(r'\s*(?:\{|\[\s*(?:[{\]"\d]|\Z))', text):
        return next(filter(None, (read(text, name) for read in _TEXT_FORMATS.values())), None)
    try:
        documents = list(_documents(text))
        sweeps = (one.read(documents, file) for one in _FOLDER_FORMATS.values())
        return next(filter(None, sweeps), None) or read_json(documents)
    except json.JSONDecodeError as error:
        raise invalid_json(error, name) from None
    except (msgspec.ValidationError, RecursionError, ValueError) as error:
        raise invalid(Position(name), f"cannot read these results: {error}; correct it") from None


def _documents(text: str) -> Iterator[Any]:
    """One, or one after another."""
    decoder, offset = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, offset)) and space.end() < len(text):
        document, offset = decoder.raw_decode(text, space.end())
        yield document


def read_json(documents: list[Any]) -> Sweep | None:
    records = [one for each in documents for one in (each if isinstance(each, list) else [each])]
    return next(filter(None, (read(records) for read in _JSON_FORMATS.values())), None)
