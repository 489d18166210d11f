"""Asks the driver for memory on the one GPU that a job should see, and prints that GPU's name."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable

_BYTES = ctypes.c_size_t(64 << 20)


def main() -> None:
    try:
        print({"cuda": _try_cuda, "rocm": _try_hip}[sys.argv[1]]())
    except OSError as error:
        sys.exit(str(error))


def _try_cuda() -> str:
    cuda = ctypes.CDLL("libcuda.so.1")

    def error_name(code: int) -> bytes | None:
        cuda.cuGetErrorName(code, ctypes.byref(text := ctypes.c_char_p()))
        return text.value

    call, name = _checked(cuda, error_name), ctypes.create_string_buffer(256)
    call("cuInit", 0)
    _expect_one(call, "cuDeviceGetCount")
    call("cuDeviceGet", ctypes.byref(device := ctypes.c_int()), 0)
    call("cuDeviceGetName", name, len(name), device)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context := ctypes.c_void_p()), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), _BYTES)
    return name.value.decode(errors="replace")


def _try_hip() -> str:
    usual = f"{os.environ.get('ROCM_PATH', '/opt/rocm')}/lib/libamdhip64.so"
    hip = ctypes.CDLL(usual if os.path.exists(usual) else "libamdhip64.so")
    hip.hipGetErrorName.restype = ctypes.c_char_p
    call, name = _checked(hip, hip.hipGetErrorName), ctypes.create_string_buffer(256)
    call("hipInit", 0)
    _expect_one(call, "hipGetDeviceCount")
    call("hipDeviceGetName", name, len(name), 0)
    call("hipMalloc", ctypes.byref(ctypes.c_void_p()), _BYTES)
    return name.value.decode(errors="replace")


def _checked(
    library: ctypes.CDLL, error_name: Callable[[int], bytes | None]
) -> Callable[..., None]:
    def call(function: str, *arguments: object) -> None:
        if code := library[function](*arguments):
            sys.exit(f"{function} gave {(error_name(code) or b'error').decode()} ({code})")

    return call


def _expect_one(call: Callable[..., None], function: str) -> None:
    call(function, ctypes.byref(count := ctypes.c_int()))
    if count.value != 1:
        sys.exit(f"a lease of one GPU shows {count.value}")
