"""Has the kernel refuse a job the devices of other jobs, under whatever name it opens them.

That takes root. Version 1 of cgroups has a list for it, and version 2 runs a BPF program.
"""

import contextlib
import ctypes
import os
import stat
import struct
import time
from collections.abc import Iterable
from pathlib import Path

_PREFIX = "hotlap-devices-"
_SECONDS_UNTIL_STALE = 60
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
        for unified in (False, True) if self._denied else ():
            self._group = self._group or confine(pid, self._denied, unified=unified)

    def release(self) -> None:
        if self._group:
            remove(self._group)


def device_numbers(nodes: Iterable[str]) -> set[DeviceNumber]:
    found = [os.stat(node) for node in nodes if os.path.exists(node)]
    return {(os.major(f.st_rdev), os.minor(f.st_rdev)) for f in found if stat.S_ISCHR(f.st_mode)}


def own_group(pid: int, *, unified: bool) -> Path | None:
    """The process's group in version 2, or else in the devices hierarchy of version 1."""
    wanted, kind = ("", b"cgroup2") if unified else ("devices", b"cgroup")
    groups = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    path = next((Path(path) for _, names, path in groups if wanted in names.split(",")), None)
    for fields in map(bytes.split, Path("/proc/self/mountinfo").read_bytes().splitlines()):
        top, point, options = map(os.fsdecode, (*fields[3:5], fields[-1]))
        has_controller = fields[-3] == kind and (unified or wanted in options.split(","))
        if has_controller and path and path.is_relative_to(top):
            return Path(point, path.relative_to(top))
    return None


def confine(pid: int, denied: set[DeviceNumber], *, unified: bool) -> Path | None:
    """Moves the process to a new group beneath its own, if it can. `remove` that afterwards."""
    if not (parent := own_group(pid, unified=unified)):
        return None
    _remove_stale(parent)
    group = parent / f"{_PREFIX}{os.urandom(6).hex()}"
    try:
        group.mkdir()
        if unified:
            _attach(_program(denied), group)
        else:
            for major, minor in denied:
                (group / "devices.deny").write_text(f"c {major}:{minor} rwm")
        (group / "cgroup.procs").write_text(str(pid))
    except OSError:  # as in a container
        remove(group)
        return None
    return group


def remove(group: Path) -> None:
    """The last process leaves a group a moment after it has closed its files."""
    deadline = time.monotonic() + 5
    while group.exists() and time.monotonic() < deadline:
        try:
            group.rmdir()
        except OSError:
            time.sleep(0.005)


def _remove_stale(parent: Path) -> None:
    """Those of a Hotlap that was killed. The kernel removes none that has processes."""
    for group in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - group.stat().st_mtime > _SECONDS_UNTIL_STALE:
                group.rmdir()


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
