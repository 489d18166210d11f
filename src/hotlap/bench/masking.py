"""Takes secrets out of the results that a job leaves. The runner calls this, so it has no store."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from hotlap.bench.results import Cell, CellResult, Sweep

_Value = TypeVar("_Value")
Mask = Callable[[str], str]


def masked(report: bytes, mask: Mask) -> bytes:
    """Field by field, so that a secret such as "1" or "lower" leaves the results readable."""
    sweep = msgspec.json.decode(report, type=Sweep)
    clean = replace(
        sweep,
        results=tuple(_result(one, mask) for one in sweep.results),
        left_out=tuple(_cell(one, mask) for one in sweep.left_out),
        suite_file=mask(sweep.suite_file),
        commit=sweep.commit if mask(sweep.commit) == sweep.commit else "",
        ref=mask(sweep.ref),
        environment=_texts(sweep.environment, mask),
    )
    return msgspec.json.encode(clean)


def _result(result: CellResult, mask: Mask) -> CellResult:
    metrics = {name: replace(one, unit=mask(one.unit)) for name, one in result.metrics.items()}
    return replace(
        result,
        cell=_cell(result.cell, mask),
        status=result.status if result.passed else mask(result.status),
        metrics=_names(metrics, mask),
        reason=mask(result.reason),
        hardware=mask(result.hardware),
        environment=_texts(result.environment, mask),
        outputs=_names(result.outputs, mask),
    )


def _cell(cell: Cell, mask: Mask) -> Cell:
    fields = msgspec.structs.asdict(cell)
    return replace(cell, **{name: mask(text) for name, text in fields.items() if name != "kind"})


def _names(values: Mapping[str, _Value], mask: Mask) -> dict[str, _Value]:
    return {mask(name): value for name, value in values.items()}


def _texts(values: Mapping[str, str], mask: Mask) -> dict[str, str]:
    return {mask(name): mask(text) for name, text in values.items()}
