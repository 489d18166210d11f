"""A model with its inputs, its compilation by a backend, and one step of inference or training."""

from __future__ import annotations

import copy
import dataclasses
import importlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .device import torch
from .request import CellRequest

Tensors = dict[str, Any]
Forward = Callable[..., Tensors]

_GRADIENT = "gradient of "
_pytree: Any = importlib.import_module("torch.utils._pytree")


class _Named(torch.nn.Module):  # type: ignore[misc]
    """Gives a model's outputs as a flat dictionary, which every backend can return."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensors:
        return dict(_tensors_in(self.model(*args, **kwargs), "output"))


def _tensors_in(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors_in(item, f"{name}.{key}")
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _tensors_in(getattr(value, field.name), f"{name}.{field.name}")


@dataclasses.dataclass(frozen=True)
class Workload:
    module: Any
    inputs: tuple[tuple[Any, ...], dict[str, Any]]
    batch_size: int | None
    is_training: bool
    device: str = "cpu"
    is_mixed: bool = False

    @classmethod
    def of(cls, model: Any, inputs: Any, request: CellRequest) -> Workload:
        if isinstance(inputs, Mapping):
            given: tuple[tuple[Any, ...], dict[str, Any]] = (), dict(inputs)
        else:
            given = tuple(inputs) if isinstance(inputs, (list, tuple)) else (inputs,), {}
        sizes = (len(tensor) for _, tensor in _tensors_in(given, "") if tensor.ndim)
        module = _Named(model).train(request.is_training)
        _turn_off_dropout(module)
        return cls(module, given, next(sizes, request.batch_size), request.is_training)

    def copy(self) -> Workload:
        inputs = _pytree.tree_map_only(torch.Tensor, torch.clone, self.inputs)
        return dataclasses.replace(self, module=copy.deepcopy(self.module), inputs=inputs)

    def to(self, device: str, dtype: str) -> Workload:
        """Converts the module in place."""
        floats = getattr(torch, "float32" if dtype == "amp" else dtype)

        def convert(tensor: Any) -> Any:
            return tensor.detach().to(device, floats if tensor.is_floating_point() else None)

        module = self.module.to(device).to(floats)
        inputs = _pytree.tree_map_only(torch.Tensor, convert, self.inputs)
        return Workload(module, inputs, self.batch_size, self.is_training, device, dtype == "amp")

    def autocast(self) -> Any:
        return torch.autocast(self.device, enabled=self.is_mixed)

    def step(self, forward: Forward) -> Tensors:
        """The outputs. In training, it leaves the gradients on the parameters."""
        with torch.set_grad_enabled(self.is_training), self.autocast():
            outputs = forward(*self.inputs)
        if self.is_training:
            self.module.zero_grad()
            _loss(outputs).backward()
        return outputs

    def gradients(self) -> Tensors:
        named = self.module.named_parameters()
        return {
            f"{_GRADIENT}{name.removeprefix('model.')}": one.grad
            for name, one in named
            if one.grad is not None
        }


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


def is_gradient(name: str) -> bool:
    return name.startswith(_GRADIENT)


def _loss(outputs: Tensors) -> Any:
    if "output.loss" in outputs:
        return outputs["output.loss"].mean()
    trained = [tensor for tensor in outputs.values() if tensor.requires_grad]
    if not trained:
        raise ValueError("no output depends on a parameter, so there is nothing to train")
    # Not the plain mean: after a normalisation that is constant, and every gradient is zero.
    wide = (tensor.to(torch.promote_types(tensor.dtype, torch.float32)) for tensor in trained)
    return sum((tensor - 1).square().mean() for tensor in wide)


def _turn_off_dropout(module: Any) -> None:
    """Backends draw different masks. It is off for timing too, so one graph serves both tests."""
    for layer in module.modules():
        if "Dropout" in type(layer).__name__ and hasattr(layer, "p"):
            layer.p = 0.0
        for name, value in list(vars(layer).items()):
            if isinstance(value, float) and ("dropout" in name or name == "drop_prob"):
                setattr(layer, name, 0.0)
