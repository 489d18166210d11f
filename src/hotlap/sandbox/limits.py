"""Holds a job to its runner's memory and cores, and tells when the kernel has killed for memory."""

import asyncio
import contextlib
import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from hotlap.common.formatting import size
from hotlap.config import Runner
from hotlap.sandbox.host import HostTarget

if TYPE_CHECKING:
    from hotlap.sandbox.cgroups import JobCgroups

_SETTINGS = {"memory": "memory", "cpu": "cpus"}  # by controller


class JobLimits:
    def __init__(self, runner: Runner, note: Callable[[str], None]) -> None:
        self._memory, self._cpus = (runner.memory, runner.cpus) if runner.enforce else (0, 0)
        self._note = note
        self._cgroups: JobCgroups | None = None
        self._kills = self._count_kills()

    def env(self) -> dict[str, str]:
        """`nproc` reads the first too, and Python's `os.cpu_count` the second."""
        names = ("OMP_NUM_THREADS", "PYTHON_CPU_COUNT") if self._cpus else ()
        return dict.fromkeys(names, str(self._cpus))

    async def hold(self, host: HostTarget) -> None:
        """Before its first command."""
        if not (self._memory or self._cpus) or not (pid := await host.supervisor_pid()):
            return
        from hotlap.sandbox.cgroups import JobCgroups

        self._cgroups = JobCgroups(pid)
        obstacles = await asyncio.to_thread(self._cgroups.hold, self._memory, self._cpus)
        for controller, why in sorted(obstacles.items()):
            self._note(f'the runner\'s "{_SETTINGS[controller]}" is not enforced ({why})')
        self._kills = self._count_kills()

    async def release(self) -> None:
        """After its last process."""
        if self._cgroups:
            await asyncio.to_thread(self._cgroups.remove)

    def note_containers(self) -> None:
        if self._cgroups:
            self._note("the runner's limits do not hold the job's containers")

    def out_of_memory(self, status: int, host: HostTarget) -> str:
        """What to say of a command that has ended, if the kernel has killed for memory meanwhile.

        Without a cgroup only the machine's kills are counted, so the command must have been killed.
        """
        before, self._kills = self._kills, self._count_kills()
        if not self._group and status != 128 + signal.SIGKILL:
            return ""
        # Systemd removes a scope with its last process, and the count goes with it.
        if self._kills <= before and not (self._group and host.lost and self._kills < 0):
            return ""
        peak = self._peak() or host.peak_memory
        at_peak = f" at a peak of {size(peak)}" if peak else ""
        limit = f"; its runner allows {size(self._memory)}" if self._group else ""
        return f"out of memory: the kernel killed a process of the job{at_peak}{limit}"

    @property
    def _group(self) -> Path | None:
        return self._cgroups.memory if self._cgroups else None

    def _count_kills(self) -> int:
        """-1 if there is no count."""
        files = ("memory.events", "memory.oom_control") if self._group else ("vmstat",)
        _, found, rest = _read(self._group or Path("/proc"), *files).partition("oom_kill ")
        return int(rest.split(None, 1)[0]) if found else -1

    def _peak(self) -> int:
        files = ("memory.peak", "memory.max_usage_in_bytes")
        return int(_read(self._group, *files) or 0) if self._group else 0


def _read(folder: Path, *names: str) -> str:
    """The first that there is, since the two versions of cgroups name them differently."""
    for name in names:
        with contextlib.suppress(OSError):
            return (folder / name).read_text()
    return ""
