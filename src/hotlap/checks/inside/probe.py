"""Describes one thing in this Python: `probe.py NAME RESULT_FILE SECONDS`.

The result goes to a file because packages print what they like. It is written before the import
too, so that the version of a package that crashes is known.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import importlib.util
import json
import os
import platform
import re
import resource
import signal
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Any


def _torch(torch: Any) -> dict[str, Any]:
    cuda, rocm = torch.version.cuda, getattr(torch.version, "hip", None)
    mps = getattr(torch.backends, "mps", None)
    builds = {
        "cuda": cuda,
        "rocm": rocm,
        "xpu": getattr(torch.version, "xpu", None),
        "mps": mps and mps.is_built(),
    }
    return {
        "build": next((name for name, is_built in builds.items() if is_built), "cpu"),
        "cuda": cuda,
        "rocm": rocm and rocm.split("-")[0],
        # The count alone comes from NVML, which also sees devices that this build cannot use.
        "gpus": (torch.cuda.device_count() if torch.cuda.is_available() else 0)
        if cuda or rocm
        else None,
        "openmp": "yes" if torch.backends.openmp.is_available() else "no",
    }


def _jax(jax: Any) -> dict[str, Any]:
    names = " ".join(sorted(str(one.metadata["Name"]) for one in metadata.distributions()))
    jaxlib = _installed("jaxlib")
    plugin = re.search(r"jax[-_](cuda|rocm)(\d+)", f"{names} jax-{jaxlib.partition('+')[2]}")
    try:
        backend = jax.default_backend()
    except RuntimeError:  # A plugin that finds no usable device raises.
        backend = "none"
    return {
        "build": plugin[1] if plugin else "cpu" if backend in ("cpu", "none") else backend.lower(),
        "cuda": plugin[2] if plugin and plugin[1] == "cuda" else None,
        "gpus": (jax.local_device_count() if backend == "gpu" else 0) if plugin else None,
        "backend": backend,
        "jaxlib": jaxlib,
    }


def _torch_xla(_: Any) -> dict[str, Any]:
    """Asks for no device: a TPU serves one process, and JAX's probe runs at the same time."""
    return {"PJRT_DEVICE": os.environ.get("PJRT_DEVICE"), "libtpu": _installed("libtpu")}


def _onnxruntime(runtime: Any) -> dict[str, Any]:
    providers = [one.replace("ExecutionProvider", "") for one in runtime.get_available_providers()]
    builds = {"CUDA": "cuda", "ROCM": "rocm", "MIGraphX": "rocm"}
    return {
        "build": next((builds[one] for one in providers if one in builds), "cpu"),
        "cuda": getattr(runtime, "cuda_version", None),
        "providers": " ".join(providers),
    }


def _paddle(paddle: Any) -> dict[str, Any]:
    if not paddle.is_compiled_with_cuda():
        return {"build": "cpu"}
    gpus = paddle.device.cuda.device_count()
    if paddle.is_compiled_with_rocm():
        return {"build": "rocm", "gpus": gpus}
    return {"build": "cuda", "cuda": paddle.version.cuda(), "gpus": gpus}


def _deepspeed(_: Any) -> dict[str, Any]:
    built = sys.modules.get("deepspeed.git_version_info")
    operators = getattr(built, "installed_ops", {})
    return {"prebuilt ops": " ".join(sorted(name for name in operators if operators[name]))}


_FRAMEWORKS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "torch": _torch,
    "jax": _jax,
    "torch_xla": _torch_xla,
    "onnxruntime": _onnxruntime,
    "paddle": _paddle,
    "deepspeed": _deepspeed,
    "transformers": lambda _: {},
}


def _installed(distribution: str) -> str:
    """Before Python 3.10, a name is found only if it is spelt as its folder is."""
    for spelling in (distribution, distribution.replace("-", "_"), distribution.replace("-", ".")):
        with contextlib.suppress(metadata.PackageNotFoundError):
            return metadata.version(spelling) or ""
    return ""


def _write(file: str, status: str, version: str, remark: str = "", **facts: Any) -> None:
    known = {name: str(value) for name, value in facts.items() if value not in (None, "")}
    finding = {"status": status, "version": version, "facts": known, "remark": remark}
    text = json.dumps(finding, ensure_ascii=False)
    with open(file, "w", encoding="utf-8", errors="replace") as result:
        result.write(text)


def _describe_framework(name: str, file: str) -> None:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:  # A bare folder of that name is no install.
        _write(file, "missing", "")
        return
    version = _installed(name)
    _write(file, "broken", version)
    try:
        module = importlib.import_module(name)
        version = str(getattr(module, "__version__", version))
        _write(file, "broken", version)
        _write(file, "ok", version, **_FRAMEWORKS[name](module))
    except (Exception, SystemExit) as error:
        _write(file, "broken", version, f"{type(error).__name__}: {error}")


def _main(name: str, file: str, seconds: str) -> None:
    signal.alarm(int(seconds))  # for when Hotlap itself is killed
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    if name == "python":
        _write(file, "ok", platform.python_version(), path=sys.executable)
    elif name in _FRAMEWORKS:
        _describe_framework(name, file)
    else:
        version = _installed(name)
        _write(file, "ok" if version else "missing", version)


if __name__ == "__main__":
    _main(*sys.argv[1:])
