"""A seccomp filter that answers some system calls with success, and holds others for a listener."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import select
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

_X86_64 = """seccomp=317 open=2 creat=85 openat=257 truncate=76 rename=82 renameat=264 renameat2=316
    link=86 linkat=265 chmod=90 fchmodat=268 fchmodat2=452 utimensat=280 chown=92 fchown=93
    lchown=94 fchownat=260 setuid=105 setgid=106 setreuid=113 setregid=114 setgroups=116
    setresuid=117 setresgid=119"""
_AARCH64 = """seccomp=277 openat=56 truncate=45 renameat=38 renameat2=276 linkat=37 fchmodat=53
    fchmodat2=452 utimensat=88 fchown=55 fchownat=54 setuid=146 setgid=144 setreuid=145 setregid=143
    setgroups=159 setresuid=147 setresgid=149"""
_MACHINES = {"x86_64": (0xC000003E, _X86_64), "aarch64": (0xC00000B7, _AARCH64)}
_ARCHITECTURE, _TABLE = _MACHINES.get(os.uname().machine, (0, ""))
_NUMBERS = {name: int(number) for name, number in (one.split("=") for one in _TABLE.split())}
NAMES = {number: name for name, number in _NUMBERS.items()}

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _HOLD, _SUCCEED = 0x7FFF0000, 0x7FC00000, 0x00050000  # The last is "fail with errno 0".
_TRACE = 0x7FF00000
_SET_FILTER, _NEW_LISTENER, _WAIT_THROUGH_SIGNALS = 1, 1 << 3, 1 << 5
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")


class HeldCall(NamedTuple):
    id: int
    pid: int
    name: str
    arguments: list[int]


def install(
    faked: Iterable[str],
    held: Iterable[str],
    held_to_write: Mapping[str, int],
    traced: bool = False,
) -> int:
    """Filters this process and all that it starts. Gives the file that a listener reads.

    The calls in `held_to_write` are held if the argument at that place opens a file for writing.
    With `traced`, they are held for the process's tracer, and there is no such file.
    """
    if not _NUMBERS:
        raise OSError(f"its system calls on {os.uname().machine} are not known")
    code = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, _ARCHITECTURE), _returns(_ALLOW)]
    code.append((_LOAD, 0, 0, _NUMBER_AT))
    hold = _returns(_TRACE if traced else _HOLD)
    rules = {name: [_returns(_SUCCEED)] for name in faked}
    rules |= {name: [hold] for name in held}
    rules |= {name: _hold_if_writing(place, hold) for name, place in held_to_write.items()}
    for name in rules.keys() & _NUMBERS.keys():
        code += [(_IF_EQUAL, 0, len(rules[name]), _NUMBERS[name]), *rules[name]]
    code.append(_returns(_ALLOW))
    packed = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *one) for one in code))
    program = struct.pack("HP", len(code), ctypes.addressof(packed))
    libc = ctypes.CDLL(None, use_errno=True)
    listening = (_NEW_LISTENER | _WAIT_THROUGH_SIGNALS, _NEW_LISTENER)  # The first is Linux 5.19.
    for flags in (0,) if traced else listening:
        if (listener := libc.syscall(_NUMBERS["seccomp"], _SET_FILTER, flags, program)) >= 0:
            return int(listener)
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "seccomp")


def _returns(action: int) -> tuple[int, int, int, int]:
    return _RETURN, 0, 0, action


def _hold_if_writing(
    place: int, hold: tuple[int, int, int, int]
) -> list[tuple[int, int, int, int]]:
    load = (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * place)
    return [load, (_IF_ANY_BIT, 0, 1, os.O_WRONLY | os.O_RDWR), hold, _returns(_ALLOW)]


def held_calls(listener: int) -> Iterator[HeldCall]:
    """Until the last filtered process has ended. Each waits for `release`."""
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    while not poll.poll()[0][1] & select.POLLHUP:
        try:
            fcntl.ioctl(listener, _RECEIVE, received := bytearray(_NOTIFICATION.size))
        except OSError:  # The caller was interrupted or killed.
            continue
        call_id, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(received)
        yield HeldCall(call_id, pid, NAMES[number], arguments)


def release(listener: int, call: HeldCall, *, faked: bool) -> None:
    """The kernel makes the call, with all its usual checks, unless its success is `faked`."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SEND, _RESPONSE.pack(call.id, 0, 0, 0 if faked else _CONTINUE))
