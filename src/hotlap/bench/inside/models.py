"""Loads a model and makes its inputs: from transformers, timm, TorchBench or a function."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
from pathlib import Path
from typing import Any

from . import device
from .device import torch
from .request import CellRequest, EarlyExit
from .workload import Workload

_PREDICTS_TOKENS = ("CausalLM", "MaskedLM", "LMHeadModel", "ConditionalGeneration")


def load(request: CellRequest) -> Workload:
    device.seed(request.seed)
    loaders = {
        "huggingface": _huggingface,
        "timm": _timm,
        "torchbench": _torchbench,
        "function": _function,
    }
    try:
        model, inputs = loaders[request.source](request)
    except NotImplementedError as error:
        # This is how TorchBench's models decline a device or a mode, and a function may too.
        if request.source not in ("torchbench", "function"):
            raise
        raise EarlyExit("skipped", str(error) or "the model does not implement this") from None
    return Workload.of(model, inputs, request)


def _huggingface(request: CellRequest) -> tuple[Any, Any]:
    transformers = importlib.import_module("transformers")
    config = transformers.AutoConfig.from_pretrained(request.model, revision=request.revision)
    config.use_cache = False
    names = [name for name in config.architectures or () if hasattr(transformers, name)]
    kind = getattr(transformers, names[0] if names else "AutoModel")
    model = kind.from_pretrained(request.model, config=config, revision=request.revision)
    device.seed(request.seed)  # Versions of the library draw different amounts while loading.
    inputs = {model.main_input_name: _main_input(model, request)}
    if config.is_encoder_decoder and hasattr(config, "vocab_size"):
        inputs["decoder_input_ids"] = _tokens(config, request)
    if request.is_training and type(model).__name__.endswith(_PREDICTS_TOKENS):
        inputs["labels"] = _tokens(config, request)
    return model, inputs


def _main_input(model: Any, request: CellRequest) -> Any:
    config, batch = model.config, request.batch_size or 1
    if model.main_input_name == "input_ids":
        return _tokens(config, request)
    if model.main_input_name == "pixel_values":
        side = request.image_size or getattr(config, "image_size", 224)
        return torch.randn(batch, getattr(config, "num_channels", 3), side, side)
    if model.main_input_name == "input_features":
        return torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions)
    if model.main_input_name == "input_values":
        return torch.randn(batch, 16000)
    raise ValueError(f"cannot make up its {model.main_input_name}; load it with a function")


def _tokens(config: Any, request: CellRequest) -> Any:
    shape = request.batch_size or 1, request.sequence_length
    return torch.randint(config.get_text_config().vocab_size, shape)


def _timm(request: CellRequest) -> tuple[Any, Any]:
    timm = importlib.import_module("timm")
    name = request.model.removeprefix("timm/")
    model = timm.create_model(name, pretrained=True)
    channels, *sides = model.pretrained_cfg["input_size"]
    sides = [request.image_size] * 2 if request.image_size else sides
    device.seed(request.seed)
    return model, torch.randn(request.batch_size or 1, channels, *sides)


def _torchbench(request: CellRequest) -> tuple[Any, Any]:
    os.chdir(request.checkout)
    sys.path.insert(0, os.getcwd())
    module = importlib.import_module(f"torchbenchmark.models.{request.model}")
    is_sized = request.batch_size and getattr(module.Model, "ALLOW_CUSTOMIZE_BSIZE", True)
    size = {"batch_size": request.batch_size} if is_sized else {}
    test = "train" if request.is_training else "eval"
    model, inputs = module.Model(test=test, device=request.device, **size).get_module()
    return model, inputs


def _repository_root() -> list[str]:
    folders = (Path.cwd(), *Path.cwd().parents)
    return [str(folder) for folder in folders if (folder / ".git").exists()][:1]


def _function(request: CellRequest) -> tuple[Any, Any]:
    place, _, name = request.function.rpartition(":")
    folder, module = os.path.split(place.removesuffix(".py"))
    sys.path[:0] = [os.path.abspath(folder), os.getcwd()]
    sys.path += _repository_root()  # Last, since unbuilt sources must not hide an installed build.
    function = getattr(importlib.import_module(module), name)
    offered = ("model", "dtype", "mode", "device", "batch_size", "sequence_length", "image_size")
    asked = {
        key: getattr(request, key)
        for key, parameter in inspect.signature(function).parameters.items()
        if key in offered
        and (getattr(request, key) is not None or parameter.default is parameter.empty)
    }
    device.seed(request.seed)
    made = function(**asked)
    if not (isinstance(made, tuple) and len(made) == 2 and callable(made[0])):
        raise TypeError(f"{name} returned {type(made).__name__}; return (model, inputs)")
    return made[0], made[1]
