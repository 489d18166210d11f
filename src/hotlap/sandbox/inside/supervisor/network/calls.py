"""Has the kernel hold a job's calls to connect and listen, and acts for their callers meanwhile."""

from __future__ import annotations

import ctypes
import errno
import os
import socket
import struct

from ...linux import check, libc

# The audit number of each architecture, and its numbers for these calls.
_NAMES = ("seccomp", "socket", "connect", "sendto", "listen")
_ARCHITECTURES = {
    "x86_64": (0xC000003E, (317, 41, 42, 44, 50)),
    "aarch64": (0xC00000B7, (277, 198, 203, 206, 201)),
}
_ARCHITECTURE, _NUMBERS = _ARCHITECTURES.get(os.uname().machine, (0, (0,) * len(_NAMES)))
_CALLS = {name: _NUMBERS[index] for index, name in enumerate(_NAMES)}
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # the same on every architecture

_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _ALLOW_SPECULATION, _NEW_LISTENER, _WAIT_KILLABLE = 1, 4, 8, 32
_RECEIVE, _SEND, _ADD_FILE = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE = _AT_THIS_NUMBER = 1
_NOTIFICATION = struct.Struct("=QI4xi12x6Q")
_UNIX_ADDRESS_SIZE = 110


def hold_calls() -> int:
    """Of this process and all that it starts. Gives the file on which they arrive."""
    if not _ARCHITECTURE:
        raise OSError(errno.ENOSYS, "only x86-64 and ARM64 are supported", "seccomp")
    code = ctypes.create_string_buffer(program := _program(), len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    flags = _NEW_LISTENER | _ALLOW_SPECULATION
    # From Linux 5.19, a signal does not interrupt a call that the broker has begun to work on.
    file = libc.syscall(_CALLS["seccomp"], _SET_FILTER, flags | _WAIT_KILLABLE, header)
    if file < 0 and ctypes.get_errno() == errno.EINVAL:
        file = libc.syscall(_CALLS["seccomp"], _SET_FILTER, flags, header)
    return check(file, "seccomp notifications")


def _program() -> bytes:
    """A filter cannot read an address, but its size rules out most that are of no interest."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)

    def when(value: int, *then: tuple[int, ...]) -> list[tuple[int, ...]]:
        return [(_IF_EQUAL, 0, len(then), value), *then]

    def argument(index: int) -> tuple[int, ...]:
        return _LOAD, 0, 0, 16 + 8 * index

    addressed = [*when(0, allow), *when(_UNIX_ADDRESS_SIZE, allow), notify]
    # With a raw or a netlink socket, a job can change the network that the next would get.
    raw = [argument(1), (_AND, 0, 0, 0xF), *when(socket.SOCK_RAW, notify), allow]
    calls = [
        (_LOAD, 0, 0, 0),
        *when(_CALLS["connect"], argument(2), *addressed),
        *when(_CALLS["sendto"], argument(5), *addressed),
        *when(_CALLS["listen"], notify),
        *when(_CALLS["socket"], argument(0), *when(socket.AF_NETLINK, notify), *raw),
    ]
    steps = [(_LOAD, 0, 0, 4), *when(_ARCHITECTURE, *calls), allow]
    return b"".join(struct.pack("=HBBI", *step) for step in steps)


class SocketCall:
    def __init__(self, notifications: int) -> None:
        """Takes the next one. Raises OSError if its caller has given up."""
        self._notifications = notifications
        answer = self._control(_RECEIVE, bytes(_NOTIFICATION.size))
        self._id, self.thread, number, *self.arguments = _NOTIFICATION.unpack(answer)
        self.file = ctypes.c_int(self.arguments[0]).value
        self.name = _NAMES[_NUMBERS.index(number)]

    def replace_file(self, number: int, file: int, flags: int) -> None:
        self._control(
            _ADD_FILE, struct.pack("=Q4I", self._id, _AT_THIS_NUMBER, file, number, flags)
        )

    def resume(self) -> None:
        """The kernel makes the call itself, with whatever file its number means by now."""
        self._control(_SEND, struct.pack("=QqiI", self._id, 0, 0, _CONTINUE))

    def _control(self, request: int, data: bytes) -> bytes:
        buffer = ctypes.create_string_buffer(data, len(data))
        check(libc.ioctl(self._notifications, ctypes.c_ulong(request), buffer), "seccomp")
        return buffer.raw


def read_memory(thread: int, address: int, size: int) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    here, there = (struct.pack("PN", start, size) for start in (ctypes.addressof(buffer), address))
    one, none = ctypes.c_ulong(1), ctypes.c_ulong(0)
    check(libc.process_vm_readv(thread, here, one, there, one, none), "reading a job's calls")
    return buffer.raw


def copy_file(thread: int, number: int) -> int:
    """Another process's open file, as one of this process."""
    with open(f"/proc/{thread}/status", "rb") as status:
        pid = int(status.read().partition(b"\nTgid:")[2].split(None, 1)[0])
    process = check(libc.syscall(_PIDFD_OPEN, pid, 0), "pidfd_open")
    try:
        return check(libc.syscall(_PIDFD_GETFD, process, number, 0), "pidfd_getfd")
    finally:
        os.close(process)
