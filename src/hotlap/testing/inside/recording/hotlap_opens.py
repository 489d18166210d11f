"""Sees which data files are opened by native code and other programs, through Linux's inotify."""

from __future__ import annotations

import ctypes
import os
import struct
from os import fsdecode, read  # Tests patch `os`, but not these names.

_IN_OPEN, _IN_QUEUE_OVERFLOW, _IN_IS_FOLDER = 0x20, 0x4000, 0x40000000
_HEADER = struct.Struct("iIII")


class OpenedFiles:
    """It cannot tell who opened a file, so parallel tests are each credited with all of theirs."""

    def __init__(self, folders: list[str]) -> None:
        self._folders: dict[int, str] = {}
        libc = ctypes.CDLL(None)
        has_inotify = hasattr(libc, "inotify_init1")
        self._queue = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if has_inotify else -1
        for folder in folders if self._queue >= 0 else ():
            watch = libc.inotify_add_watch(self._queue, os.fsencode(folder), _IN_OPEN)
            self._folders[watch] = folder
        self.is_complete = self._queue >= 0 and -1 not in self._folders

    def take(self) -> set[str]:
        """Those since the last time."""
        paths = set()
        while events := self._read():
            offset = 0
            while offset < len(events):
                watch, kind, _, length = _HEADER.unpack_from(events, offset)
                offset += _HEADER.size + length
                name = fsdecode(events[offset - length : offset].rstrip(b"\0"))
                if kind & _IN_QUEUE_OVERFLOW:
                    self.is_complete = False
                elif name and not kind & _IN_IS_FOLDER and not name.endswith(".py"):
                    paths.add(f"{self._folders[watch]}/{name}")
        return paths

    def _read(self) -> bytes:
        try:
            return read(self._queue, 1 << 16) if self.is_complete else b""
        except BlockingIOError:
            return b""
        except OSError:  # A test has closed it.
            self.is_complete = False
            return b""
