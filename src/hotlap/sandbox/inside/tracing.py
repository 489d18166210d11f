"""Holds a filter's system calls by ptrace, for a process whose one seccomp listener is taken."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import struct
from collections.abc import Iterator

from .linux import check, libc
from .seccomp import HeldCall

_POKE_USER, _CONTINUE, _SET_REGISTERS = 6, 7, 0x4205
_SEIZE, _LISTEN, _GET_CALL = 0x4206, 0x4208, 0x420E
_FOLLOW_CHILDREN, _FOLLOW_FILTER = 2 | 4 | 8, 0x80
_FILTER_EVENT, _STOP_EVENT = 7, 128
_ALL_THREADS = 0x40000000
_CALL = struct.Struct("24xQ6Q")


def attach(pid: int) -> None:
    _ptrace(_SEIZE, pid, 0, _FOLLOW_CHILDREN | _FOLLOW_FILTER)


def held_calls() -> Iterator[HeldCall]:
    """Until the last traced process has ended. Each waits for `resume`."""
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, _ALL_THREADS)
            with contextlib.suppress(ProcessLookupError):  # It has been killed meanwhile.
                if os.WIFSTOPPED(status) and (call := _stopped(pid, status)):
                    yield call


class _TracedCall(HeldCall):
    def resume(self, *, faked: bool = False) -> None:
        if faked:
            _skip(self.thread)
        _ptrace(_CONTINUE, self.thread, 0, 0)


def _stopped(pid: int, status: int) -> HeldCall | None:
    """Any other stop has the effect that it would have without a tracer."""
    event, number = status >> 16, os.WSTOPSIG(status)
    if event == _FILTER_EVENT:
        buffer = ctypes.create_string_buffer(_CALL.size)
        _ptrace(_GET_CALL, pid, _CALL.size, ctypes.addressof(buffer))
        call, *arguments = _CALL.unpack(buffer.raw)
        return _TracedCall(pid, call, arguments)
    is_suspended = event == _STOP_EVENT and number != signal.SIGTRAP
    _ptrace(_LISTEN if is_suspended else _CONTINUE, pid, 0, 0 if event else number)
    return None


def _skip(pid: int) -> None:
    """The call's number becomes -1, which is none, and its result 0."""
    if os.uname().machine == "x86_64":
        for offset, value in ((120, -1), (80, 0)):  # orig_rax, rax
            _ptrace(_POKE_USER, pid, offset, value)
        return
    for registers, word in ((0x404, ctypes.c_int(-1)), (1, ctypes.c_long(0))):  # the call, x0
        span = (ctypes.c_size_t * 2)(ctypes.addressof(word), ctypes.sizeof(word))
        _ptrace(_SET_REGISTERS, pid, registers, ctypes.addressof(span))


def _ptrace(*arguments: int) -> None:
    check(libc.ptrace(*map(ctypes.c_long, arguments)), "ptrace")
