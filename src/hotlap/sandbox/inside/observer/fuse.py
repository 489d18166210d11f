"""Serves a folder read-only over the kernel's FUSE protocol, and tells of each access to it."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import struct
from collections.abc import Callable

from .accesses import FOUND, FOUND_BY_BUILD, MEASURED, READ

_REQUEST, _REPLY = struct.Struct("=IIQQIII4x"), struct.Struct("=IiQ")
_ATTRIBUTES, _ENTRY = struct.Struct("=6Q9I4x"), struct.Struct("=QQII")
_LOOKUP, _GETATTR, _READLINK, _OPEN, _READ, _STATFS, _RELEASE = 1, 3, 5, 14, 15, 17, 18
_INIT, _OPENDIR, _READDIR, _RELEASEDIR = 26, 27, 28, 29
_UNANSWERED = (2, 36, 42)  # FORGET, INTERRUPT and BATCH_FORGET
_VERSION = (7, 31)
_FEATURES = 1 | 1 << 18 | 1 << 22 | 1 << 23  # reading ahead, parallel lookups, big reads, links
_KEEP_CACHE = 2
_FOR_EVER = 1 << 30  # seconds; the folder does not change while it is served
_MAX_PAGES = 256
_BUFFER = 1 << 17


class ServedFolder:
    def __init__(
        self,
        device: int,
        folder: bytes,
        seen: Callable[[bytes, int], None],
        is_build: Callable[[int], bool],
    ) -> None:
        """`seen` gets a path from the folder and a kind of access. `is_build` gets a process."""
        self._device = device
        self._folder = folder
        self._seen = seen
        self._is_build = is_build
        self._paths = [b"", b""]  # by node; the top is 1
        self._nodes: dict[bytes, int] = {}
        self._listings: dict[bytes, list[bytes]] = {}
        self._handlers: dict[int, Callable[[bytes, bytes, int], bytes]] = {
            _INIT: self._init,
            _LOOKUP: self._look_up,
            _GETATTR: self._status,
            _READLINK: lambda path, *_: os.readlink(self._real(path)),
            _OPEN: self._open,
            _READ: self._read,
            _OPENDIR: lambda *_: bytes(16),
            _READDIR: self._list,
            _STATFS: lambda *_: struct.pack("=40xIII28x", 4096, 255, 4096),
            _RELEASE: lambda *_: b"",
            _RELEASEDIR: lambda *_: b"",
        }

    def answer(self) -> bool:
        """Takes the next request. False once the folder is no longer mounted."""
        try:
            request = os.read(self._device, _BUFFER)
        except OSError as error:
            return error.errno in (errno.ENOENT, errno.EAGAIN, errno.EINTR)  # It was withdrawn.
        _, operation, number, node, _, _, pid = _REQUEST.unpack_from(request)
        if operation in _UNANSWERED:
            return True
        body, failure = b"", errno.ENOSYS
        if handler := self._handlers.get(operation):
            try:
                body, failure = handler(self._paths[node], request[_REQUEST.size :], pid), 0
            except OSError as error:
                failure = error.errno or errno.EIO
        with contextlib.suppress(OSError):  # Its caller has been killed.
            os.writev(self._device, [_REPLY.pack(_REPLY.size + len(body), -failure, number), body])
        return True

    def _real(self, path: bytes) -> bytes:
        return self._folder + b"/" + path

    def _init(self, _: bytes, body: bytes, __: int) -> bytes:
        ahead, offered = struct.unpack_from("=8xII", body)
        limits = (16, 12, 4096, 1, _MAX_PAGES)
        return struct.pack("=4IHHIIH34x", *_VERSION, ahead, offered & _FEATURES, *limits)

    def _look_up(self, folder: bytes, body: bytes, pid: int) -> bytes:
        path = os.path.join(folder, body.rstrip(b"\0"))
        self._seen(path, FOUND)
        try:
            valid, attributes = self._attributes(path, pid)
        except FileNotFoundError:
            return struct.pack("=4Q8x", 0, 0, _FOR_EVER, 0) + bytes(_ATTRIBUTES.size)
        if (node := self._nodes.setdefault(path, len(self._paths))) == len(self._paths):
            self._paths.append(path)
        return struct.pack("=4Q8x", node, 0, _FOR_EVER, valid) + attributes

    def _status(self, path: bytes, _: bytes, pid: int) -> bytes:
        valid, attributes = self._attributes(path, pid)
        return struct.pack("=Q8x", valid) + attributes

    def _attributes(self, path: bytes, pid: int) -> tuple[int, bytes]:
        """With the seconds for which the kernel may give them to others without asking."""
        found, valid = os.lstat(self._real(path)), _FOR_EVER
        if stat.S_ISREG(found.st_mode):
            valid = 0 if self._is_build(pid) else valid
            self._seen(path, MEASURED if valid else FOUND_BY_BUILD)
        times = (found.st_atime_ns, found.st_mtime_ns, found.st_ctime_ns)
        seconds, fractions = zip(*(divmod(max(time, 0), 10**9) for time in times))
        # A folder's count of links would tell how many folders it holds.
        rest = (found.st_mode, 1, found.st_uid, found.st_gid, 0, found.st_blksize)
        sizes = (found.st_ino, found.st_size, found.st_blocks)
        return valid, _ATTRIBUTES.pack(*sizes, *seconds, *fractions, *rest)

    def _open(self, path: bytes, *_: object) -> bytes:
        self._seen(path, READ)
        return struct.pack("=QI4x", 0, _KEEP_CACHE)

    def _read(self, path: bytes, body: bytes, _: int) -> bytes:
        offset, size = struct.unpack_from("=8xQI", body)
        with open(self._real(path), "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)

    def _list(self, path: bytes, body: bytes, _: int) -> bytes:
        self._seen(path, READ)
        if path not in self._listings:
            self._listings[path] = _entries(self._real(path))
        offset, room = struct.unpack_from("=8xQI", body)
        fitting = []
        for entry in self._listings[path][offset : offset + room // _ENTRY.size]:
            if (room := room - len(entry)) < 0:
                break
            fitting.append(entry)
        return b"".join(fitting)


def _entries(folder: bytes) -> list[bytes]:
    entries: list[bytes] = []
    for name in (b".", b"..", *os.listdir(folder)):
        found = os.lstat(os.path.join(folder, name))
        head = _ENTRY.pack(found.st_ino, len(entries) + 1, len(name), found.st_mode >> 12)
        entries.append(head + name + bytes(-len(name) % 8))
    return entries
