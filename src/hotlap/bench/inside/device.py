"""The job's PyTorch on cpu, cuda or mps: availability, waiting, random state and memory."""

from __future__ import annotations

import contextlib
import gc
import importlib
import random
import re
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .request import CellRequest, EarlyExit

# Hotlap does not depend on PyTorch, and has no types for it.
torch: Any = importlib.import_module("torch")


def require(request: CellRequest) -> None:
    if request.device != "cpu" and not getattr(torch, request.device).is_available():
        # The cell holds a lease on one, so this is a broken install, and no reason to skip.
        reason = f"torch {torch.__version__} cannot use this machine's {request.device} device"
        raise EarlyExit("fail_to_run", reason)
    needs_bfloat16 = request.device == "cuda" and request.dtype == "bfloat16"
    if needs_bfloat16 and not torch.cuda.is_bf16_supported():
        raise EarlyExit("skipped", f"{torch.cuda.get_device_name()} has no bfloat16")


def synchronize(device: str) -> None:
    getattr(torch, device).synchronize()


def seed(number: int) -> None:
    random.seed(number)
    torch.manual_seed(number)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(number)


def random_state(device: str) -> Any:
    return (torch if device == "cpu" else getattr(torch, device)).get_rng_state()


def peak_memory(device: str, step: Callable[[], object]) -> int:
    """Bytes in use at the height of one step. On the CPU, that is the whole process."""
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    elif device == "mps":
        torch.mps.empty_cache()
    else:
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    step()
    synchronize(device)
    if device == "cuda":
        return int(torch.cuda.max_memory_allocated())
    return int(torch.mps.driver_allocated_memory()) if device == "mps" else _resident_peak()


def _resident_peak() -> int:
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return int(found[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
