"""Measures one cell, and turns whatever goes wrong into a status."""

from __future__ import annotations

import faulthandler
import gc
import json
import platform
import re
import sys
import traceback

from .request import CellRequest, EarlyExit, ResultFile

_LIBRARIES = ("torch", "transformers", "timm", "triton")
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|std::bad_alloc", re.IGNORECASE)


def main() -> None:
    faulthandler.enable()
    request, result = CellRequest(**json.loads(sys.argv.pop(1))), ResultFile(sys.argv.pop(1))
    try:
        _measure(request, result)
        status, reason = "pass", ""
    except EarlyExit as early_exit:
        status, reason = early_exit.status, str(early_exit)
    except Exception as error:
        traceback.print_exc()
        is_full = isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))
        status, reason = ("OOM" if is_full else result.status, f"{type(error).__name__}: {error}")
    result.update(status=status, reason=reason, environment=_versions(), finished=True)
    gc.freeze()  # Or Python would spend half a second collecting PyTorch's objects as it exits.


def _measure(request: CellRequest, result: ResultFile) -> None:
    result.if_it_fails("model_fail_to_load")
    from . import accuracy, device, models, performance

    device.require(request)
    workload = models.load(request)
    result.update(batch_size=workload.batch_size)
    test = accuracy.check if request.kind == "accuracy" else performance.measure
    test(workload, request, result)


def _versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", "") for name in _LIBRARIES}
    found = {"python": platform.python_version(), **loaded}
    if loaded["torch"]:
        torch = sys.modules["torch"]
        found.update(cuda=torch.version.cuda, threads=torch.get_num_threads())
    return {name: str(version) for name, version in found.items() if version}
