"""Seccomp filters, and the system calls that they hold for a listener or a tracer."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from .linux import check, libc

_X86_64 = """seccomp=317 open=2 creat=85 openat=257 truncate=76 rename=82 renameat=264 renameat2=316
    link=86 linkat=265 chmod=90 fchmodat=268 fchmodat2=452 utimensat=280 chown=92 fchown=93
    lchown=94 fchownat=260 setuid=105 setgid=106 setreuid=113 setregid=114 setgroups=116
    setresuid=117 setresgid=119 socket=41 connect=42 sendto=44 listen=50"""
_AARCH64 = """seccomp=277 openat=56 truncate=45 renameat=38 renameat2=276 linkat=37 fchmodat=53
    fchmodat2=452 utimensat=88 fchown=55 fchownat=54 setuid=146 setgid=144 setreuid=145 setregid=143
    setgroups=159 setresuid=147 setresgid=149 socket=198 connect=203 sendto=206 listen=201"""
_MACHINES = {"x86_64": (0xC000003E, _X86_64), "aarch64": (0xC00000B7, _AARCH64)}
_ARCHITECTURE, _TABLE = _MACHINES.get(os.uname().machine, (0, ""))
_NUMBERS = {name: int(number) for name, number in (one.split("=") for one in _TABLE.split())}
_NAMES = {number: name for name, number in _NUMBERS.items()}

_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_SET_FILTER, _ALLOW_SPECULATION, _NEW_LISTENER, _WAIT_KILLABLE = 1, 4, 8, 32
_RECEIVE, _SEND, _ADD_FILE = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE = _AT_THIS_NUMBER = 1
_NOTIFICATION = struct.Struct("=QI4xi12x6Q")

Code = list[tuple[int, int, int, int]]  # classic BPF

ALLOW: Code = [(_RETURN, 0, 0, 0x7FFF0000)]
SUCCEED: Code = [(_RETURN, 0, 0, 0x00050000)]  # "fail with errno 0"
NOTIFY: Code = [(_RETURN, 0, 0, 0x7FC00000)]
TRACE: Code = [(_RETURN, 0, 0, 0x7FF00000)]


def if_argument(index: int, value: int, then: Code, mask: int = 0xFFFFFFFF) -> Code:
    """Any other call goes on to the code that follows."""
    return [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * index), (_AND, 0, 0, mask), *_when(value, then)]


def install(rules: dict[str, Code], *, listens: bool = True) -> int:
    """Filters this process and all that it starts. Gives the file on which held calls arrive."""
    if not _ARCHITECTURE:
        raise OSError(errno.ENOSYS, "only x86-64 and ARM64 are supported", "seccomp")
    calls: Code = [(_LOAD, 0, 0, _NUMBER_AT)]
    for name in rules.keys() & _NUMBERS.keys():
        calls += _when(_NUMBERS[name], rules[name])
    # The jump past all the rules would be too long for its one byte, so other calls leave first.
    start: Code = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, _ARCHITECTURE), *ALLOW]
    steps = [struct.pack("=HBBI", *step) for step in (*start, *calls, *ALLOW)]
    code = ctypes.create_string_buffer(b"".join(steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    flags = _ALLOW_SPECULATION | (_NEW_LISTENER if listens else 0)
    # From Linux 5.19, a signal does not interrupt a call that the listener has begun to work on.
    newer = flags | (_WAIT_KILLABLE if listens else 0)
    file = libc.syscall(_NUMBERS["seccomp"], _SET_FILTER, newer, program)
    if file < 0 and ctypes.get_errno() == errno.EINVAL:
        file = libc.syscall(_NUMBERS["seccomp"], _SET_FILTER, flags, program)
    return check(file, "seccomp notifications")


def _when(value: int, then: Code) -> Code:
    return [(_IF_EQUAL, 0, len(then), value), *then]


class HeldCall:
    def __init__(self, thread: int, number: int, arguments: list[int]) -> None:
        self.thread, self.name, self.arguments = thread, _NAMES[number], arguments

    def integer(self, index: int) -> int:
        """An argument that C declares as an int, such as a file's number."""
        return ctypes.c_int(self.arguments[index]).value

    def resume(self, *, faked: bool = False) -> None:
        """The kernel makes the call, with all its usual checks, unless its success is `faked`."""
        raise NotImplementedError


class NotifiedCall(HeldCall):
    def __init__(self, listener: int) -> None:
        """Takes the next one. Like the methods, it raises OSError if the caller has given up."""
        self._listener = listener
        notification = self._control(_RECEIVE, bytes(_NOTIFICATION.size))
        self._id, thread, number, *arguments = _NOTIFICATION.unpack(notification)
        super().__init__(thread, number, arguments)

    def replace_file(self, number: int, file: int, flags: int) -> None:
        request = struct.pack("=Q4I", self._id, _AT_THIS_NUMBER, file, number, flags)
        self._control(_ADD_FILE, request)

    def resume(self, *, faked: bool = False) -> None:
        self._control(_SEND, struct.pack("=QqiI", self._id, 0, 0, 0 if faked else _CONTINUE))

    def _control(self, request: int, data: bytes) -> bytes:
        buffer = ctypes.create_string_buffer(data, len(data))
        check(libc.ioctl(self._listener, ctypes.c_ulong(request), buffer), "seccomp")
        return buffer.raw
