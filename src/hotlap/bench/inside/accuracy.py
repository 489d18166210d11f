"""Checks a backend's outputs and gradients: it may be little further from float64 than eager is."""

from __future__ import annotations

import os
import traceback

from . import closeness, device
from .closeness import TOLERANCES, Faults, Tolerance, differences
from .device import torch
from .request import CellRequest, EarlyExit, ResultFile
from .workload import Tensors, Workload, draw_as_eager_does, graph_counts, is_gradient, prepare

_SECOND_LOOKS = 2


def check(loaded: Workload, request: CellRequest, result: ResultFile) -> None:
    _be_deterministic()
    tolerance = TOLERANCES[request.dtype]
    if request.tolerance is not None:
        tolerance = Tolerance(request.tolerance, request.tolerance)

    result.if_it_fails("eager_1st_run_fail")
    eager = _as_asked(loaded, "eager", request)
    if not eager:
        raise EarlyExit("fail_accuracy", "the model returns no tensor, so nothing can be checked")
    if _has_drawn(request):
        draw_as_eager_does()
    result.if_it_fails("eager_2nd_run_fail")
    if found := differences(_as_asked(loaded, "eager", request), eager, eager, tolerance):
        raise EarlyExit("eager_two_runs_differ", _summary(found))
    result.if_it_fails("fail_to_run")
    exact = _in_float64(loaded, request)
    # Even in float64 it needs some room, as many models drop to float32 for a softmax or a norm.
    rounding = (TOLERANCES["float32"] if exact else tolerance).loosened().outputs
    prints = closeness.fingerprint(exact or eager) | closeness.gradient_fingerprint(exact or {})
    result.update(outputs=prints, tolerance=rounding)
    if request.backend == "eager":
        found = lasting = _judge_eager(eager, exact, loaded, request, tolerance.loosened())
    else:
        found = _judge_backend(eager, exact, loaded, request, tolerance)
        result.update(metrics=graph_counts(request.backend))
        lasting = _without_bad_luck(found, loaded, request, tolerance)
    if lasting:
        raise EarlyExit("fail_accuracy", _summary(lasting))
    if found:
        raise EarlyExit("pass", f"with slightly other weights; with its own, {_summary(found)}")
    if exact is None:
        raise EarlyExit("pass", "compared with eager alone: the model does not run in float64")


def _judge_backend(
    eager: Tensors,
    exact: Tensors | None,
    loaded: Workload,
    request: CellRequest,
    tolerance: Tolerance,
) -> Faults:
    own = _as_asked(loaded, request.backend, request)
    return differences(own, eager, exact or eager, tolerance)


def _without_bad_luck(
    found: Faults, loaded: Workload, request: CellRequest, tolerance: Tolerance
) -> Faults:
    """Gradients jump where rounding tips a ReLU or a sharp softmax, for eager as for any backend.

    Slightly other weights move such places, whereas a backend's mistake stays in its tensor.
    """
    if closeness.NOT_FINITE in found.values() or not all(map(is_gradient, found)):
        return found
    for look in range(1, _SECOND_LOOKS + 1):
        if found:
            device.seed(request.seed + look)
            near = _disturbed(loaded.copy(), request.dtype)
            eager, exact = _as_asked(near, "eager", request), _in_float64(near, request)
            again = _judge_backend(eager, exact, near, request, tolerance)
            found = {name: fault for name, fault in found.items() if name in again}
    return found


def _judge_eager(
    eager: Tensors,
    exact: Tensors | None,
    loaded: Workload,
    request: CellRequest,
    tolerance: Tolerance,
) -> Faults:
    if exact is None:
        raise EarlyExit("skipped", "the model does not run in float64, eager's only reference")
    if not differences(eager, exact, exact, tolerance):
        return {}
    return differences(eager, _with_rounded_weights(loaded, request, eager), exact, tolerance)


def _be_deterministic() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.allow_tf32 = False


def _as_asked(loaded: Workload, backend: str, request: CellRequest) -> Tensors:
    return _run(loaded.copy().to(request.device, request.dtype), backend, request.seed)


def _run(workload: Workload, backend: str, seed: int) -> Tensors:
    forward = prepare(workload, backend)
    device.seed(seed)
    tensors = {**workload.step(forward), **workload.gradients()}
    return {name: tensor.detach().cpu().to_dense() for name, tensor in tensors.items()}


def _has_drawn(request: CellRequest) -> bool:
    """Whether the last run used random numbers."""
    after = device.random_state(request.device)
    device.seed(request.seed)
    return not torch.equal(after, device.random_state(request.device))


def _in_float64(loaded: Workload, request: CellRequest) -> Tensors | None:
    try:
        return _run(_widened(loaded, request), "eager", request.seed)
    except Exception:
        traceback.print_exc()
        return None


def _with_rounded_weights(loaded: Workload, request: CellRequest, like: Tensors) -> Tensors:
    """Shows how much the model magnifies rounding. A deep one with small batches does so hugely."""
    tensors = _run(_disturbed(_widened(loaded, request), request.dtype), "eager", request.seed)
    return {name: one.to(like[name].dtype) for name, one in tensors.items() if name in like}


def _disturbed(workload: Workload, dtype: str) -> Workload:
    """Changes its weights in place, by about as much as rounding to that dtype would."""
    epsilon = torch.finfo(getattr(torch, "bfloat16" if dtype == "amp" else dtype)).eps
    epsilon += 100 * torch.finfo(torch.float32).eps  # for the long sums, which all keep in float32
    for weight in workload.module.parameters():
        if weight.is_floating_point():
            weight.data *= 1 + epsilon * torch.randn_like(weight)
    return workload


def _widened(loaded: Workload, request: CellRequest) -> Workload:
    place = "cpu" if request.device == "mps" else request.device  # Metal has no float64.
    return loaded.copy().to(place, "float64")


def _summary(found: Faults) -> str:
    (name, fault), *others = found.items()
    return f"{name} {fault}" + (f" (and {len(others)} more tensors)" if others else "")
