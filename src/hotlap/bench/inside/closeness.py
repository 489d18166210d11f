"""Decides whether tensors are close enough, with errors relative to each tensor's own size."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from .device import torch
from .workload import Tensors, is_gradient

_TIMES_EAGER = 3
# The largest error in an output may be so many times the tolerance.
_LONE_ERROR = 10
# A gradient that is zero in theory holds only rounding, so it is judged by the others' size.
_SMALLEST_GRADIENT = 0.01
_PIECE = 1 << 14  # Widening a whole embedding at once would take longer than the model's step.
_PROJECTIONS = 4

Faults = dict[str, str]  # what is wrong with each tensor, by its name
NOT_FINITE = "is NaN or infinite in other places than the reference"


class Tolerance(NamedTuple):
    outputs: float
    gradients: float

    def loosened(self) -> Tolerance:
        return Tolerance(10 * self.outputs, 10 * self.gradients)


TOLERANCES = {
    "float32": Tolerance(1e-4, 2e-3),
    "float16": Tolerance(2e-3, 1e-2),
    "bfloat16": Tolerance(1e-2, 4e-2),
    "amp": Tolerance(1e-2, 4e-2),
}


class _Error(NamedTuple):
    mean: float = 0  # the root mean square
    largest: float = 0
    is_finite: bool = True


def differences(own: Tensors, eager: Tensors, exact: Tensors, tolerance: Tolerance) -> Faults:
    found = {name: "is missing" for name in eager if name not in own}
    found |= {name: "is not in the reference" for name in own if name not in eager}
    unequal = [name for name in eager if name in own and not _is_same(own[name], eager[name])]
    sizes = {name: _size(tensor) for name, tensor in exact.items()} if unequal else {}
    floor = _SMALLEST_GRADIENT * max((sizes[n] for n in sizes if is_gradient(n)), default=0)
    for name in unequal:
        tensors = own[name], eager[name], exact.get(name, eager[name])
        if is_gradient(name):
            fault = _fault(*tensors, max(sizes.get(name, 0), floor), tolerance.gradients, math.inf)
        else:
            lone = _LONE_ERROR * tolerance.outputs
            fault = _fault(*tensors, sizes.get(name, 0), tolerance.outputs, lone)
        if fault:
            found[name] = fault
    return found


def _is_same(one: Any, other: Any) -> bool:
    return bool(one.dtype == other.dtype and torch.equal(one, other))


def _fault(own: Any, eager: Any, exact: Any, size: float, mean: float, lone: float) -> str:
    if own.shape != eager.shape:
        return f"has the shape {list(own.shape)}, not {list(eager.shape)}"
    if own.dtype != eager.dtype and eager is not exact:
        return f"is {own.dtype}, not {eager.dtype}"
    exact = exact if exact.shape == eager.shape else eager
    if not (own.is_floating_point() or own.is_complex()):
        wrong = int(((own != eager) & (own != exact)).sum())
        return f"differs in {wrong} of {own.numel()} places" if wrong else ""
    error, forgiven = _error(own, exact), _Error() if eager is exact else _error(eager, exact)
    if not error.is_finite and not _error(own, eager).is_finite:
        return NOT_FINITE
    size = size or 1.0
    for where, off, limit in [
        ("on average", error.mean / size, _TIMES_EAGER * forgiven.mean / size + mean),
        ("in one place", error.largest / size, _TIMES_EAGER * forgiven.largest / size + lone),
    ]:
        if off > limit:
            return f"is off by {off:.2g} of its size {where}; the limit is {limit:.2g}"
    return ""


def _error(tensor: Any, exact: Any) -> _Error:
    squares, largest, is_finite = 0.0, 0.0, True
    for own, right in zip(_pieces(tensor), _pieces(exact)):
        errors = (own - right).abs_()
        if not math.isfinite(errors.sum()):
            errors[(own == right) | (own.isnan() & right.isnan())] = 0
            is_finite &= math.isfinite(errors.sum())
            errors.nan_to_num_(0, 0, 0)
        squares += float(errors.dot(errors))
        largest = max(largest, float(errors.max()))
    return _Error(math.sqrt(squares / max(tensor.numel(), 1)), largest, is_finite)


def fingerprint(tensors: Tensors) -> dict[str, list[float]]:
    """For each output, the log of its size, and a few fixed random projections in units of that."""
    prints = {}
    for name in (name for name in tensors if not is_gradient(name)):
        draws = torch.Generator().manual_seed(0)
        sums = torch.zeros(_PROJECTIONS, dtype=torch.float64)
        for piece in _pieces(tensors[name]):
            signs = torch.randint(2, (_PROJECTIONS, len(piece)), generator=draws) * 2 - 1
            sums += signs.double() @ piece.nan_to_num(0, 0, 0)
        size = _size(tensors[name]) or 1.0
        unit = size * math.sqrt(max(tensors[name].numel(), 1))
        prints[name] = [math.log(size), *(sums / unit).tolist()]
    return prints


def gradient_fingerprint(tensors: Tensors) -> dict[str, list[float]]:
    """The log of their norm, and their lean to one sign. Fusing or renaming weights keeps both."""
    squares = signed = 0.0
    for name in filter(is_gradient, tensors):
        for piece in (piece.nan_to_num(0, 0, 0) for piece in _pieces(tensors[name])):
            squares += float(piece.dot(piece))
            signed += float(piece.dot(piece.abs()))
    return {"the gradient": [math.log(squares) / 2, signed / squares]} if squares else {}


def _size(tensor: Any) -> float:
    """The root mean square of its finite values."""
    pieces = (piece.nan_to_num(0, 0, 0) for piece in _pieces(tensor))
    return math.sqrt(sum(float(piece.dot(piece)) for piece in pieces) / max(tensor.numel(), 1))


def _pieces(tensor: Any) -> Iterator[Any]:
    flat = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).flatten()
    return (piece.double() for piece in flat.split(_PIECE) if len(piece))
