"""Puts a job's supervisor in control groups that hold its memory and processor time."""

import contextlib
import os
from pathlib import Path

from hotlap.common.deadlines import QUESTION_SECONDS, run_within
from hotlap.common.errors import HotlapError
from hotlap.sandbox.cgroup_tree import (
    SECONDS_TO_WAIT,
    UNIFIED,
    groups_of,
    make_group,
    remove_group,
    wait_until,
)
from hotlap.sandbox.inside import processes

_PREFIX = "hotlap-job-"
_OWN_LEAF = "hotlap-main"
_PERIOD = 100_000  # microseconds


class JobCgroups:
    def __init__(self, pid: int, proc: Path = Path("/proc")) -> None:
        self.memory: Path | None = None  # the group that holds the limit on memory
        self._pid, self._proc = pid, proc
        self._made: list[Path] = []

    def hold(self, memory: int, cpus: int) -> dict[str, str]:
        """A limit of 0 is none. Gives the obstacle for each controller that holds nothing."""
        limits = {name: limit for name, limit in (("memory", memory), ("cpu", cpus)) if limit}
        own = groups_of("self", self._proc)
        obstacles: dict[str, str] = {}
        for hierarchy in {name if name in own else UNIFIED for name in limits}:
            names = [hierarchy] if hierarchy else [name for name in limits if name not in own]
            wanted = {name: limits[name] for name in names}
            try:
                group = self._enter(hierarchy, own.get(hierarchy), wanted)
            except (OSError, HotlapError) as error:
                obstacles |= dict.fromkeys(wanted, _described(error))
                continue
            for name, limit in wanted.items():
                if not _holds(group, _files(hierarchy, name, limit)[0]):
                    obstacles[name] = f"the {name} controller is not delegated to this user"
                elif name == "memory":
                    self.memory = group
        return obstacles

    def remove(self) -> None:
        for group in self._made:
            remove_group(group)

    def _enter(self, hierarchy: str, own: Path | None, limits: dict[str, int]) -> Path:
        if own is None:
            raise HotlapError("no cgroup file system is mounted")
        if hierarchy:
            return self._make_group(hierarchy, own, limits)
        parent = own.parent if own.name == _OWN_LEAF else own
        if not self._is_ours(parent):
            return self._start_scope(limits)
        _enable_controllers(parent, limits)
        return self._make_group(hierarchy, parent, limits)

    def _make_group(self, hierarchy: str, parent: Path, limits: dict[str, int]) -> Path:
        self._made.append(group := make_group(parent, _PREFIX))
        for name, limit in limits.items():
            for file, text in _files(hierarchy, name, limit):
                with contextlib.suppress(OSError):  # `hold` reads back the one that matters.
                    (group / file).write_text(text)
        (group / "cgroup.procs").write_text(str(self._pid))
        return group

    def _is_ours(self, group: Path) -> bool:
        """As in a service with Delegate=yes. Any other group of systemd's is left alone."""
        if not os.access(group / "cgroup.subtree_control", os.W_OK):
            return False
        members = set(map(int, (group / "cgroup.procs").read_text().split()))
        strangers = members - processes.with_descendants({os.getpid()}, processes.parents())
        return not _has_systemd() or (_is_delegated(group) and not strangers)

    def _start_scope(self, limits: dict[str, int]) -> Path:
        """A plain user cannot move a process out of a login session, but systemd can."""
        if "SLURM_JOB_ID" in os.environ:
            raise HotlapError("a scope of systemd's would lie outside Slurm's allocation")
        properties = [("PIDs", "au", 1, self._pid), ("CollectMode", "s", "inactive-or-failed")]
        properties.append(("Delegate", "b", "true"))  # or one kill for memory would stop them all
        if "memory" in limits:
            properties += [("MemoryMax", "t", limits["memory"]), ("MemorySwapMax", "t", 0)]
        if "cpu" in limits:
            properties.append(("CPUQuotaPerSecUSec", "t", limits["cpu"] * 1_000_000))
        unit = f"{_PREFIX}{os.urandom(6).hex()}.scope"
        words = [word for one in properties for word in one]
        _call_systemd(
            "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", len(properties), *words, 0
        )
        if not wait_until(lambda: groups_of(self._pid, self._proc)[UNIFIED].name == unit):
            raise HotlapError(f"systemd did not start {unit}")
        return groups_of(self._pid, self._proc)[UNIFIED]


def _files(hierarchy: str, controller: str, limit: int) -> list[tuple[str, str]]:
    """What to write for a limit. The first file holds it, and any other keeps the job from swap."""
    if controller == "cpu":
        quota = limit * _PERIOD
        return [
            ("cpu.cfs_quota_us", str(quota)) if hierarchy else ("cpu.max", f"{quota} {_PERIOD}")
        ]
    size = str(limit - limit % os.sysconf("SC_PAGE_SIZE"))
    if hierarchy:
        return [("memory.limit_in_bytes", size), ("memory.memsw.limit_in_bytes", size)]
    return [("memory.max", size), ("memory.swap.max", "0")]


def _holds(group: Path, setting: tuple[str, str]) -> bool:
    file, text = setting
    try:
        return (group / file).read_text().strip() == text
    except OSError:
        return False


def _enable_controllers(parent: Path, limits: dict[str, int]) -> None:
    """In version 2, only the root may have both processes and children with controllers."""
    if (parent / "cgroup.type").exists():
        (leaf := parent / _OWN_LEAF).mkdir(exist_ok=True)
        for pid in (parent / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (leaf / "cgroup.procs").write_text(pid)
    for name in limits.keys() & (parent / "cgroup.controllers").read_text().split():
        (parent / "cgroup.subtree_control").write_text(f"+{name}")


def _has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def _is_delegated(group: Path) -> bool:
    """Systemd marks such a group from version 251, and gives it to a system service's user."""
    is_given = group.stat().st_uid != group.parent.stat().st_uid
    return is_given or not {"user.delegate", "trusted.delegate"}.isdisjoint(os.listxattr(group))


def _call_systemd(*arguments: object) -> None:
    manager = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1")
    bus = "--user" if os.geteuid() else "--system"
    argv = [
        "busctl",
        bus,
        f"--timeout={SECONDS_TO_WAIT}",
        "call",
        *manager,
        f"{manager[0]}.Manager",
    ]
    done = run_within(QUESTION_SECONDS, [*argv, *map(str, arguments)], text=True)
    if done.returncode:
        raise HotlapError(f"systemd gives no cgroup: {done.stderr.strip()}")


def _described(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)
