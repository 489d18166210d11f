"""Benchmark results, as Hotlap saves them and as every other format is read."""

import functools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from statistics import median
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

Kind = Literal["performance", "accuracy"]
Better = Literal["lower", "higher", "neither"]

PASSED = frozenset({"pass", "pass_due_to_skip"})
SKIPPED = "skipped"
LATENCY = "abs_latency"
GRAPH_BREAKS = "graph_breaks"
OUTPUTS = "outputs"  # no metric, but `--gate` names it as one
_MOST_SAMPLES = 1000

# PyTorch's columns, in its order and units.
DYNAMO_METRICS: dict[str, tuple[str, Better]] = {
    "speedup": ("x", "higher"),
    LATENCY: ("ms", "lower"),
    "compilation_latency": ("s", "lower"),
    "compression_ratio": ("x", "higher"),
    "eager_peak_mem": ("GB", "lower"),
    "dynamo_peak_mem": ("GB", "lower"),
    "calls_captured": ("", "neither"),
    "unique_graphs": ("", "neither"),
    GRAPH_BREAKS: ("", "lower"),
    "unique_graph_breaks": ("", "neither"),
    "autograd_captures": ("", "neither"),
    "autograd_compiles": ("", "neither"),
    "cudagraph_skips": ("", "neither"),
}
COUNTERS = tuple(name for name, (unit, _) in DYNAMO_METRICS.items() if not unit)
_OTHER_METRICS: dict[str, tuple[str, Better]] = {"cpu_time": ("ms", "lower")}
# Patterns for whole words of a metric's name. The first that is there decides.
_DIRECTIONS: dict[str, Better] = {
    r"loss(?:es)?|err(?:ors?)?|miss(?:es)?|failures?|perplexity|ppl": "lower",
    r"(?:\w*per ?|/ )(?:[mnu]?s|secs?|seconds?|min|minute|hour)": "higher",
    r"(?:tok|tokens|it|iters|img|images|samples|req|ops|[kmg]i?b) s": "higher",
    r"\w*throughput|speed ?up|\w*flops|bandwidth|[qtfr]ps|[kmg]bps": "higher",
    r"\w*times?|latenc\w+|durations?|elapsed|\w*seconds|secs?|[mnu]?s|ttft": "lower",
    r"accuracy|score": "higher",
    r"\w*mem(?:ory)?|\w*bytes|\w*size|instructions?|cycles": "lower",
}
_Value = TypeVar("_Value")
Mask = Callable[[str], str]


class Cell(Struct, frozen=True, order=True, kw_only=True):
    """One point of the matrix. What a format does not say is empty."""

    suite: str = ""
    model: str
    backend: str = ""
    dtype: str = ""
    mode: str = ""
    device: str = ""
    kind: Kind = "performance"

    def __str__(self) -> str:
        return "/".join(filter(None, astuple(self)))

    def with_settings(self, settings: Mapping[str, str]) -> "Cell":
        words = " ".join(f"{name}={value}" for name, value in settings.items())
        return replace(self, model=f"{self.model}[{words}]") if words else self


class Metric(Struct, frozen=True, omit_defaults=True):
    value: float  # with samples, their median
    unit: str = ""
    better: Better = "neither"
    samples: tuple[float, ...] = ()  # in the order in which they were taken


class CellResult(Struct, frozen=True, omit_defaults=True):
    """What one process found for one cell."""

    cell: Cell
    status: str  # PyTorch's, an open set: pass, fail_accuracy, fail_to_run, OOM, ...; or skipped
    metrics: dict[str, Metric] = {}
    reason: str = ""  # why it failed or was skipped, or a caveat to its pass
    baseline: tuple[float, ...] = ()  # eager's latencies in ms, taken between the candidate's
    batch_size: int = 0
    hardware: str = ""  # equal wherever timings may be compared: a model, never a serial number
    seconds: float = 0  # how long the process took
    environment: dict[str, str] = {}  # versions and settings of that process
    outputs: dict[str, tuple[float, ...]] = {}  # a fingerprint of each output, in units of its RMS
    tolerance: float = 0  # how far a fingerprint's numbers may move between commits
    settings: dict[str, str] = {}  # what its file says of how it was measured, beside the cell

    @property
    def passed(self) -> bool:
        return self.status in PASSED


class Sweep(Struct, frozen=True, kw_only=True):
    """A set of results. A cell that is there several times was measured by several processes."""

    format: Literal[1] = 1
    results: tuple[CellResult, ...]
    left_out: tuple[Cell, ...] = ()  # in the suite, but not chosen: these have not vanished
    suite_file: str = ""  # from the top of the repository
    commit: str = ""
    committed: float = 0  # the time of the commit, which orders history
    dirty: bool = False  # there were uncommitted changes
    ref: str = ""
    started: float = 0
    environment: dict[str, str] = {}


def former_names(cells: Collection[Cell]) -> dict[Cell, Cell]:
    """A command's cell has no dtype. Its CSV file, and earlier releases, call that float32."""
    twins = {
        replace(cell, dtype="float32"): cell for cell in cells if cell.suite and not cell.dtype
    }
    return {former: cell for former, cell in twins.items() if former not in cells}


def name_cells(cells: Sequence[Cell]) -> str:
    return f"{cells[0]} and {len(cells) - 1} more" if len(cells) > 1 else str(cells[0])


def metric(name: str, value: float, samples: tuple[float, ...] = (), unit: str = "") -> Metric:
    """Takes the unit from PyTorch's columns, and for other names the direction from the words."""
    known = DYNAMO_METRICS.get(name) or _OTHER_METRICS.get(name)
    is_rate = _direction(unit) == "higher"  # as for "loss function" in ops/s
    known_unit, better = known or ("", _direction(unit if is_rate else f"{name} {unit}"))
    return Metric(value, unit or known_unit, better, samples)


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


@functools.cache
def _direction(name: str) -> Better:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower()
    words = " ".join(re.findall(r"[a-z]+|/", spaced))
    found = (way for one, way in _DIRECTIONS.items() if re.search(rf"(?<!\w)(?:{one})\b", words))
    return next(found, "neither")


def masked(report: bytes, mask: Mask, mask_name: Mask | None = None) -> bytes:
    """Field by field, so that a secret such as "1" or "lower" leaves the results readable.

    `mask_name` is for what history knows results by.
    """
    sweep, mask_name = msgspec.json.decode(report, type=Sweep), mask_name or mask
    clean = replace(
        sweep,
        results=tuple(_result(one, mask, mask_name) for one in sweep.results),
        left_out=tuple(_cell(one, mask_name) for one in sweep.left_out),
        suite_file=mask_name(sweep.suite_file),
        commit=sweep.commit if mask_name(sweep.commit) == sweep.commit else "",
        ref=mask(sweep.ref),
        environment=_texts(sweep.environment, mask),
    )
    return msgspec.json.encode(clean)


def _result(result: CellResult, mask: Mask, mask_name: Mask) -> CellResult:
    metrics = {name: replace(one, unit=mask(one.unit)) for name, one in result.metrics.items()}
    return replace(
        result,
        cell=_cell(result.cell, mask_name),
        status=result.status if result.passed else mask(result.status),
        metrics=_names(metrics, mask_name),
        reason=mask(result.reason),
        hardware=mask_name(result.hardware),
        environment=_texts(result.environment, mask),
        outputs=_names(result.outputs, mask_name),
        settings=_texts(result.settings, mask_name),
    )


def _cell(cell: Cell, mask: Mask) -> Cell:
    fields = msgspec.structs.asdict(cell)
    return replace(cell, **{name: mask(text) for name, text in fields.items() if name != "kind"})


def _names(values: Mapping[str, _Value], mask: Mask) -> dict[str, _Value]:
    return {mask(name): value for name, value in values.items()}


def _texts(values: Mapping[str, str], mask: Mask) -> dict[str, str]:
    return {mask(name): mask(text) for name, text in values.items()}
