"""The Linux system calls that a sandbox is made with."""

from __future__ import annotations

import ctypes
import os
import struct

NEW_MOUNTS, NEW_USER, NEW_PIDS = 0x20000, 0x10000000, 0x20000000
NEW_HOST_NAME, NEW_IPC, NEW_NETWORK = 0x4000000, 0x8000000, 0x40000000
NO_SUID_DEV_EXEC = 2 | 4 | 8
BIND_ALL = 0x1000 | 0x4000
UNBINDABLE, PRIVATE, SLAVE_ALL = 1 << 17, 1 << 18, 1 << 19 | 0x4000

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442  # the same on every architecture
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # and so are these
_CLONE_TREE, _FROM_DESCRIPTOR = 1, 4
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000
_MNT_DETACH = 2
_STATX_BTIME = 0x800
_PR_SET_CHILD_SUBREAPER = 36

libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def unshare(flags: int) -> None:
    check(libc.unshare(flags), "new namespaces")


def join_mounts(namespace: int) -> bool:
    return bool(libc.setns(namespace, NEW_MOUNTS) == 0)


def join_user(namespace: int) -> None:
    check(libc.setns(namespace, NEW_USER), "joining a job's user namespace")


def join_network(pid: int) -> None:
    """That of a supervisor. A plain user may enter it only with the user namespace that owns it."""
    names = {"user": NEW_USER, "net": NEW_NETWORK} if os.geteuid() else {"net": NEW_NETWORK}
    files = {os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY): kind for name, kind in names.items()}
    for file, kind in files.items():
        check(libc.setns(file, kind), "joining a job's network")
        os.close(file)


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    source_, target_, kind_, options_ = map(os.fsencode, (source, target, kind, options))
    result = libc.mount(source_, target_, kind_, ctypes.c_ulong(flags), options_ or None)
    check(result, f"mount {kind or source} on {target}")


def detached_mount(source: str) -> int:
    """A bind mount that is in no namespace yet, as a file descriptor."""
    return check(libc.syscall(_OPEN_TREE, _AT_FDCWD, os.fsencode(source), _CLONE_TREE), source)


def attach_mount(detached: int, target: str) -> None:
    arguments = (detached, b"", _AT_FDCWD, os.fsencode(target), _FROM_DESCRIPTOR)
    check(libc.syscall(_MOVE_MOUNT, *arguments), f"mount on {target}")


def make_read_only(target: str, *, recursive: bool = True) -> None:
    attributes = (ctypes.c_uint64 * 4)(1, 0, 0, 0)
    arguments = (_AT_FDCWD, os.fsencode(target), _AT_RECURSIVE if recursive else 0, attributes)
    size = ctypes.c_size_t(ctypes.sizeof(attributes))
    check(libc.syscall(_MOUNT_SETATTR, *arguments, size), "read-only mounts (Linux 5.12)")


def change_root(folder: str) -> None:
    os.chdir(folder)
    check(libc.pivot_root(b".", b"."), "pivot_root")
    check(libc.umount2(b".", _MNT_DETACH), "unmount the old root")
    os.chdir("/")


def mount_table() -> dict[str, tuple[str, bool]]:
    """The type of each mount point, and whether it is writable."""
    table = {}
    with open("/proc/self/mountinfo", "rb") as lines:
        for fields in map(bytes.split, lines):
            point, *escaped = fields[4].split(b"\\")
            for part in escaped:
                point += bytes([int(part[:3], 8)]) + part[3:]
            kind = fields[fields.index(b"-", 6) + 1].decode()
            table[os.fsdecode(point)] = (kind, fields[5].startswith(b"rw"))
    return table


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


def birth_time(path: str) -> int | None:
    """In nanoseconds, if the file system tells it."""
    status = ctypes.create_string_buffer(256)
    check(libc.statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, status), f"statx {path}")
    (known,) = struct.unpack_from("I", status)
    seconds, rest = struct.unpack_from("qI", status, 80)
    return seconds * 10**9 + rest if known & _STATX_BTIME else None


def check(result: int, what: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)
    return result
