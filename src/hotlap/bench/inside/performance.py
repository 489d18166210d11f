"""Measures a backend beside eager PyTorch: latency, compile time and memory."""

from __future__ import annotations

import functools
import statistics
import time

from . import device
from .device import torch
from .request import CellRequest, ResultFile
from .sampling import Lockstep, Step, sample
from .workload import Forward, Workload, graph_counts, prepare

_LONGEST_EXTENSION = 10  # seconds


def measure(loaded: Workload, request: CellRequest, result: ResultFile) -> None:
    result.if_it_fails("eager_fail_to_run")
    workload = loaded.to(request.device, request.dtype)
    wait = functools.partial(device.synchronize, request.device)
    steps = [_whole_step(workload, workload.module)]
    peaks = [_warm_up(steps[0], request)]
    metrics: dict[str, float] = {}
    result.if_it_fails("fail_to_run")
    if request.backend != "eager":
        start = time.perf_counter()
        steps.append(_whole_step(workload, prepare(workload, request.backend)))
        steps[1]()
        wait()
        metrics["compilation_latency"] = time.perf_counter() - start
        peaks.append(_warm_up(steps[1], request))
    clock = time.process_time if request.clock == "cpu" else time.perf_counter
    lockstep = Lockstep(request.channel, request.leads)
    seconds = sample(steps, wait, clock, _time_limit(request), request.precision, lockstep)
    eager, own = ([1000 * one for one in seconds[place]] for place in (0, -1))
    ratios = [before / after for before, after in zip(eager, own)]
    metrics.update(
        speedup=statistics.median(ratios),
        abs_latency=statistics.median(own),
        eager_peak_mem=peaks[0] / 1e9,
        dynamo_peak_mem=peaks[-1] / 1e9,
        compression_ratio=peaks[0] / max(peaks[-1], 1),
        **graph_counts(request.backend),
    )
    result.update(metrics=metrics, latencies=own, baseline=eager if len(steps) > 1 else [])


def _time_limit(request: CellRequest) -> float:
    """In lockstep the time is shared, and more samples are cheaper than loading both again."""
    if request.channel is None:
        return request.seconds
    return max(2 * request.seconds, min(time.monotonic() - request.received, _LONGEST_EXTENSION))


def _whole_step(workload: Workload, forward: Forward) -> Step:
    parameters = list(workload.module.parameters())
    if not (workload.is_training and parameters):
        return functools.partial(workload.step, forward)
    # A rate of 0 costs the same as any, and every step then meets the same weights.
    optimizer = torch.optim.SGD(parameters, lr=0.0)

    def train() -> None:
        workload.step(forward)
        optimizer.step()

    return train


def _warm_up(step: Step, request: CellRequest) -> int:
    """The peak memory, once it is warm."""
    for _ in range(request.warm_up):
        step()
    return device.peak_memory(request.device, step)
