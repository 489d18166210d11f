"""Reads what Criterion.rs leaves in `target/criterion`: a folder for each benchmark's baseline."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hotlap.bench.results import LATENCY, Cell, CellResult, Sweep, measured, timed_status
from hotlap.common.text import read_json_object

_NAMES, _SAMPLES = "benchmark.json", "sample.json"
_NEWEST = "new"


class _Benchmark(Struct):
    full_id: str


class _Samples(Struct):
    iters: list[Annotated[float, Meta(gt=0)]]
    times: list[float]  # in nanoseconds, each for so many iterations


def is_auxiliary(file: Path, top: Path) -> bool:
    """Beside the newest run lie earlier ones and saved baselines, which are not its repeats."""
    baseline = top if file.parent == top else file.parent.with_name(_NEWEST)
    return (
        (baseline / _NAMES).is_file()
        and (baseline / _SAMPLES).is_file()
        and file != baseline / _NAMES
    )


def read(records: list[Any], file: Path) -> Sweep | None:
    """Any JSON file of a baseline's folder stands for the folder."""
    match records:
        case [{"full_id": _} | {"iters": _, "times": _} | {"median": {"point_estimate": _}}]:
            names, samples = (read_json_object(file.with_name(one)) for one in (_NAMES, _SAMPLES))
            return _sweep(msgspec.convert(names, _Benchmark), msgspec.convert(samples, _Samples))
    return None


def _sweep(benchmark: _Benchmark, samples: _Samples) -> Sweep:
    pairs = zip(samples.times, samples.iters, strict=True)
    metrics = measured({LATENCY: [1e-6 * time / count for time, count in pairs]})
    result = CellResult(Cell(model=benchmark.full_id), timed_status(metrics), metrics)
    return Sweep(results=(result,))
