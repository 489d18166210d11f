"""Builds a job's sandbox again between two steps, with what it has written as layers beneath it."""

from __future__ import annotations

import contextlib
import errno
import os
import socket

from .. import linux
from ..paths import is_within
from . import filesystem, messages
from .messages import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_READ_ONLY_NO_SUID_DEV = 1 | 2 | 4
_MNT_EXPIRE = 4


class StackedSandbox:
    """Serves one job's requests. A failure leaves the supervisor unfit to start any command."""

    def __init__(self, outer_mounts: int) -> None:
        self._outer_mounts = outer_mounts
        self._first_mounts: set[str] = set()
        self._in_memory: list[str] = []
        self._shares: list[str] = []
        self._surroundings: dict[str, object] = {}

    def restack(self, observer: int, shares: list[str], *arguments: Any) -> str:
        """Gives what keeps the source from being observed, if that was asked for."""
        self._first_mounts = self._first_mounts or set(linux.mount_table())
        if not linux.join_mounts(self._outer_mounts):
            raise OSError(errno.EPERM, os.strerror(errno.EPERM), "leaving the sandbox")
        with contextlib.ExitStack() as files:
            filesystem.new_mounts()
            builder = _StackBuilder(files, observer, self._first_mounts, *arguments)
            builder.build(is_trial=False)
        if builder.missing:
            raise OSError(errno.EINVAL, "its layers cannot be mounted", min(builder.missing))
        self._in_memory, self._shares = builder.in_memory, shares
        for share in shares:
            _set_probe(share)
        self._surroundings = self._look_around()
        return builder.obstacle

    def inspect(self) -> tuple[list[str], list[str]]:
        """What has changed that no layer holds, and the shares used since the last call."""
        now = self._look_around()
        changed = [name for name in now if now[name] != self._surroundings[name]]
        return changed, [share for share in self._shares if _was_used(share)]

    def _look_around(self) -> dict[str, object]:
        with open("/proc/self/net/route") as routes, open("/proc/self/net/dev") as interfaces:
            network = [routes.read(), *(line.partition(":")[0] for line in interfaces)]
        return {
            "the mounts": linux.mount_table(),
            "the host name": os.uname().nodename,
            "the network": network,
            **{folder: os.statvfs(folder).f_ffree for folder in self._in_memory},
        }


def _set_probe(share: str) -> None:
    """A second mount of it, marked as expired. The kernel takes that mark away at any use."""
    linux.mount(share, share, flags=linux.BIND_ALL)
    linux.libc.umount2(os.fsencode(share), _MNT_EXPIRE)


def _was_used(share: str) -> bool:
    """One with mounts beneath it cannot expire, and so always counts as used."""
    if linux.libc.umount2(os.fsencode(share), _MNT_EXPIRE):
        return True
    _set_probe(share)
    return False


class _StackBuilder(filesystem.SandboxBuilder):
    """The lowest layer is what the first sandbox wrote: its links, whiteouts and mount points."""

    def __init__(
        self,
        files: contextlib.ExitStack,
        observer: int,
        first_mounts: set[str],
        layer: str,
        mounts: list[tuple[str, str, str]],
        hidden: list[str],
        lowers: dict[str, list[str]],
    ) -> None:
        """`lowers` has the layers' folders for each mount, from the top down."""
        needed = [
            one for one in mounts if one[0] not in filesystem.STAND_INS or one[1] in first_mounts
        ]
        super().__init__(layer, needed, hidden, {})
        self.obstacle = ""
        self.in_memory: list[str] = []
        self.missing = {path for path, folders in lowers.items() if any(map(os.listdir, folders))}
        self._files = files
        self._observer = observer
        self._first_mounts = first_mounts
        self._lowers = lowers
        self._observed = ""

    # More kinds of mount

    def stack(self, path: str, source: str) -> None:
        """For a plain folder of the job's own. Without a `source`, its layers are all of it."""
        self._overlay(path, source or self._new_folder("empty"))

    def observe(self, path: str, source: str) -> None:
        point = self._new_folder("observed")
        try:
            self._files.callback(os.close, device := os.open("/dev/fuse", os.O_RDWR))
            options = f"fd={device},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
            linux.mount("hotlap", point, "fuse", _READ_ONLY_NO_SUID_DEV, options)
        except OSError as error:
            self.obstacle = f"{error.filename}: {error.strerror}"
        else:
            with socket.socket(fileno=os.dup(self._observer)) as observer:
                messages.send(observer, ("serve",), device)
            source = self._observed = point
        self.stack(path, source)

    def observe_file(self, path: str, name: str) -> None:
        """Puts a file of the observed folder at another path."""
        if self._observed:
            self.share(path, f"{self._observed}/{name}")

    # What differs from the first sandbox

    def memory(self, path: str, _: str = "") -> None:
        super().memory(path)
        self.in_memory.append(path)

    def _mask(self, path: str) -> None:
        if path in self._first_mounts:  # Anything else there is the job's own by now.
            super()._mask(path)

    def _frame(self, folder: str) -> list[str]:
        if folder not in self._lowers:
            return super()._frame(folder)
        self.stack(folder, "")
        paths = (entry.path for entry in os.scandir(folder) if entry.path not in self._deleted)
        kept = (path for path in paths if os.path.exists(self._root + path))
        return [path for path in kept if not os.path.islink(self._root + path)]

    def _copy_file_once(self, path: str) -> None:
        """The lowest layer has it."""

    def _mount_overlay(self, path: str, source: str, above: Sequence[str]) -> None:
        if not (lowers := self._lowers.get(path)):
            super()._mount_overlay(path, source, above)
            return
        if any(is_within(lower, source) for lower in lowers):
            source = self._wrapped(source)
        super()._mount_overlay(path, self._short(source), [*map(self._short, (*lowers, *above))])
        self._copy_permissions(lowers[0], self._root + path)
        self.missing.discard(path)

    def _wrapped(self, source: str) -> str:
        """The kernel refuses a layer inside another, as ours are in home, unless it is wrapped."""
        linux.mount("tmpfs", empty := self._new_folder("empty"), "tmpfs")
        options = f"lowerdir={self._short(source)}:{self._short(empty)}"
        options += "" if self._is_root else ",userxattr"
        linux.mount("overlay", point := self._new_folder("wrapped"), "overlay", options=options)
        return point

    def _short(self, folder: str) -> str:
        """All the options of a mount have to fit in one page."""
        self._files.callback(os.close, file := os.open(folder, os.O_PATH))
        return f"/proc/self/fd/{file}"
