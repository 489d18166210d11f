"""Has the kernel refuse a job the devices of other jobs, under whatever name it opens them.

That takes root. Version 1 of cgroups has a list for it, and version 2 runs a BPF program.
"""

import contextlib
import ctypes
import os
import stat
import struct
from collections.abc import Iterable
from pathlib import Path

from hotlap.sandbox.cgroup_tree import UNIFIED, groups_of, make_group, remove_group

HIERARCHIES = ("devices", UNIFIED)
_PREFIX = "hotlap-devices-"
_BPF_CALL = {"x86_64": 321, "aarch64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_DEVICE_PROGRAM, _DEVICE_HOOK, _BESIDE_OTHERS = 15, 6, 2
_LOAD_WORD, _AND, _SET, _SKIP_UNLESS_EQUAL, _EXIT = 0x61, 0x57, 0xB7, 0x55, 0x95
_CHARACTER_DEVICE = 2

DeviceNumber = tuple[int, int]  # major and minor


class DeviceCgroup:
    def __init__(self, hidden: Iterable[str], own: Iterable[str]) -> None:
        in_dev = (node for node in hidden if node.startswith("/dev/"))
        self._denied = device_numbers(in_dev) - device_numbers(own)
        self._group: Path | None = None

    def hold(self, pid: int) -> None:
        """Either version will do. In the second, it lies within the group of the job's limits."""
        for hierarchy in HIERARCHIES if self._denied else ():
            self._group = self._group or confine(pid, self._denied, hierarchy)

    def release(self) -> None:
        if self._group:
            remove_group(self._group)


def device_numbers(nodes: Iterable[str]) -> set[DeviceNumber]:
    found = [os.stat(node) for node in nodes if os.path.exists(node)]
    return {(os.major(f.st_rdev), os.minor(f.st_rdev)) for f in found if stat.S_ISCHR(f.st_mode)}


def confine(pid: int, denied: set[DeviceNumber], hierarchy: str) -> Path | None:
    """Moves the process to a new group beneath its own, if it can. Remove that afterwards."""
    try:
        group = make_group(groups_of(pid)[hierarchy], _PREFIX)
    except (KeyError, OSError):  # as in a container
        return None
    try:
        if hierarchy == UNIFIED:
            _attach(_program(denied), group)
        else:
            for major, minor in denied:
                (group / "devices.deny").write_text(f"c {major}:{minor} rwm")
        (group / "cgroup.procs").write_text(str(pid))
    except OSError:
        remove_group(group)
        return None
    return group


def _program(denied: set[DeviceNumber]) -> bytes:
    """Register 1 points at the device's type, major and minor. Register 0 says whether to allow."""

    def step(code: int, target: int = 0, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
        return struct.pack("<BBhi", code, source << 4 | target, offset, value)

    steps = [step(_LOAD_WORD, 2 + word, 1, 4 * word) for word in range(3)]
    steps.append(step(_AND, 2, value=0xFFFF))  # The upper half is the kind of access.
    for number in denied:
        for word, value in enumerate((_CHARACTER_DEVICE, *number)):
            steps.append(step(_SKIP_UNLESS_EQUAL, 2 + word, offset=4 - word, value=value))
        steps += [step(_SET, value=0), step(_EXIT)]
    return b"".join([*steps, step(_SET, value=1), step(_EXIT)])


def _attach(program: bytes, group: Path) -> None:
    code, licence = ctypes.create_string_buffer(program), ctypes.create_string_buffer(b"MIT")
    addresses = map(ctypes.addressof, (code, licence))
    with contextlib.ExitStack() as files:
        loaded = _bpf(
            _PROG_LOAD, struct.pack("IIQQ", _DEVICE_PROGRAM, len(program) // 8, *addresses)
        )
        files.callback(os.close, loaded)
        files.callback(os.close, folder := os.open(group, os.O_RDONLY))
        _bpf(_PROG_ATTACH, struct.pack("4I", folder, loaded, _DEVICE_HOOK, _BESIDE_OTHERS))


def _bpf(command: int, attributes: bytes) -> int:
    number = _BPF_CALL.get(os.uname().machine, -1)  # The kernel answers that with ENOSYS.
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    result: int = syscall(ctypes.c_long(number), command, attributes, len(attributes))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
