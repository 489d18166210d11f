"""Gives a job a socket of the machine's network in place of its own, alike in all else."""

from __future__ import annotations

import contextlib
import os
import socket
import struct

from ...linux import copy_file, libc
from ...seccomp import NotifiedCall

# By number, as Python does not name them all: those that a client may set before it connects.
_OPTIONS = {
    # REUSEADDR, BROADCAST, KEEPALIVE, OOBINLINE, PRIORITY, LINGER, REUSEPORT, RCVLOWAT, RCVTIMEO,
    # SNDTIMEO, BINDTODEVICE, TIMESTAMP, TIMESTAMPNS, ZEROCOPY
    socket.SOL_SOCKET: (2, 6, 9, 10, 12, 13, 15, 18, 20, 21, 25, 29, 35, 60),
    # TOS, TTL, HDRINCL, PKTINFO, MTU_DISCOVER, RECVERR, RECVTTL, RECVTOS, BIND_ADDRESS_NO_PORT
    socket.IPPROTO_IP: (1, 2, 3, 8, 10, 11, 12, 13, 24),
    # UNICAST_HOPS, MTU_DISCOVER, RECVERR, V6ONLY, RECVPKTINFO, RECVHOPLIMIT, RECVTCLASS, TCLASS
    socket.IPPROTO_IPV6: (16, 23, 25, 26, 49, 51, 66, 67),
    # NODELAY, MAXSEG, CORK, KEEPIDLE, KEEPINTVL, KEEPCNT, SYNCNT, CONGESTION, USER_TIMEOUT,
    # NOTSENT_LOWAT, FASTOPEN_CONNECT
    socket.IPPROTO_TCP: (1, 2, 3, 4, 5, 6, 7, 13, 18, 25, 30),
}
_EPOLL_ADD = 1
_EPOLL_EVENT = struct.Struct("=IQ" if os.uname().machine == "x86_64" else "IQ")


def replace_socket(call: NotifiedCall, own: socket.socket) -> None:
    with socket.socket(own.family, own.type, own.proto) as new:
        _copy_options(own, new)
        _copy_address(own, new)
        os.set_blocking(new.fileno(), os.get_blocking(own.fileno()))
        files, inode = _open_files(call.thread), os.fstat(own.fileno()).st_ino
        for epoll in files.get("anon_inode:[eventpoll]", ()):
            with contextlib.suppress(OSError):  # Another thread has closed it.
                _copy_watches(call.thread, epoll, inode, new)
        for number in files.get(f"socket:[{inode}]", [call.integer(0)]):
            call.replace_file(number, new.fileno(), _close_on_exec(call.thread, number))


def _copy_options(own: socket.socket, new: socket.socket) -> None:
    """Only those that differ, since to set a buffer's size is to stop the kernel from tuning it."""
    for level, options in _OPTIONS.items():
        for option in options:
            with contextlib.suppress(OSError):  # It is not for this kind of socket.
                value = own.getsockopt(level, option, 16)
                if value != new.getsockopt(level, option, 16):
                    new.setsockopt(level, option, value)
    for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
        size = own.getsockopt(socket.SOL_SOCKET, option)
        if size != new.getsockopt(socket.SOL_SOCKET, option) and _is_sized(own):
            new.setsockopt(socket.SOL_SOCKET, option, size // 2)  # The kernel doubles it.


def _is_sized(own: socket.socket) -> bool:
    """Whether the job chose a buffer's size. Linux tells from 5.14, by SO_BUF_LOCK."""
    try:
        return bool(own.getsockopt(socket.SOL_SOCKET, 72))
    except OSError:
        return False


def _copy_address(own: socket.socket, new: socket.socket) -> None:
    host, port, *rest = own.getsockname()
    if port or host not in ("0.0.0.0", "::"):
        try:
            new.bind((host, port, *rest))
        except OSError:  # The port is free only in the job's network.
            new.bind((host, 0, *rest))


def _open_files(thread: int) -> dict[str, list[int]]:
    """Their numbers, by what they are. A process such as ssh-agent does not let them be listed."""
    files: dict[str, list[int]] = {}
    with contextlib.suppress(PermissionError):
        for name in os.listdir(f"/proc/{thread}/fd"):
            with contextlib.suppress(FileNotFoundError):
                files.setdefault(os.readlink(f"/proc/{thread}/fd/{name}"), []).append(int(name))
    return files


def _close_on_exec(thread: int, number: int) -> int:
    try:
        return int(_file_facts(thread, number)[1][1], 8) & os.O_CLOEXEC
    except PermissionError:
        return os.O_CLOEXEC


def _copy_watches(thread: int, epoll: int, inode: int, new: socket.socket) -> None:
    """Boost.Asio and nginx add a socket to epoll before they connect it."""
    for fields in _file_facts(thread, epoll):
        if fields[0] == "tfd:" and f"ino:{inode:x}" in fields:
            event = _EPOLL_EVENT.pack(int(fields[3], 16), int(fields[5], 16))
            _watch(copy_file(thread, epoll), int(fields[1]), new, event)


def _watch(epoll: int, number: int, new: socket.socket, event: bytes) -> None:
    """Epoll knows a file by its number too, and only in a child is every number free to take."""
    try:
        if (child := os.fork()) == 0:
            try:
                kept = os.dup(epoll) if epoll == number else epoll
                libc.epoll_ctl(kept, _EPOLL_ADD, os.dup2(new.fileno(), number), event)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    finally:
        os.close(epoll)


def _file_facts(thread: int, number: int) -> list[list[str]]:
    with open(f"/proc/{thread}/fdinfo/{number}") as lines:
        return [line.split() for line in lines]
