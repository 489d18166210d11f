"""Turns a workload into the function that a backend would run, and counts what it captured."""

from __future__ import annotations

import importlib
import os
import tempfile
from typing import Any

from .device import torch
from .workload import Forward, Workload


def prepare(workload: Workload, backend: str) -> Forward:
    """`torch.compile` does its work later, in the first call."""
    forward: Forward = workload.module
    if backend == "aot_inductor":
        forward = _ahead_of_time(workload)
    elif backend != "eager":
        forward = torch.compile(workload.module, backend=backend)
    return forward


def _ahead_of_time(workload: Workload) -> Any:
    inductor = importlib.import_module("torch._inductor")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad(), workload.autocast():
        exported = torch.export.export(workload.module, workload.inputs, strict=False)
        path = os.path.join(folder, "model.pt2")
        return inductor.aoti_load_package(
            inductor.aoti_compile_and_package(exported, package_path=path)
        )


def draw_as_eager_does() -> None:
    importlib.import_module("torch._inductor.config").fallback_random = True  # type: ignore[attr-defined]


def graph_counts(backend: str) -> dict[str, float]:
    if backend in ("eager", "aot_inductor"):
        return {}
    counters = importlib.import_module("torch._dynamo.utils").counters
    return {
        "calls_captured": counters["stats"]["calls_captured"],
        "unique_graphs": counters["stats"]["unique_graphs"],
        "graph_breaks": sum(counters["graph_break"].values()),
        "unique_graph_breaks": len(+counters["graph_break"]),
    }
