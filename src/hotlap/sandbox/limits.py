"""Holds a job to its runner's memory and cores, and tells when the kernel has killed for memory."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from hotlap.common.formatting import size
from hotlap.config import Runner
from hotlap.sandbox.docker.container_limit import ContainerLimit
from hotlap.sandbox.host import HostTarget
from hotlap.sandbox.inside.arguments import Arguments

if TYPE_CHECKING:
    from hotlap.sandbox.cgroups import JobCgroups

_SETTINGS = {"memory": "memory", "cpu": "cpus"}  # by controller
_RECOUNT_SECONDS = 0.25  # Reading the machine's count adds 7% to the work of a short step or job.
_CPU_PERIOD = 100_000  # microseconds, unless a container sets its own
# Docker's options, and their fields in its API.
_MEMORY_FIELDS = {
    "--memory": "Memory",
    "-m": "Memory",
    "--memory-swap": "MemorySwap",
    "--memory-reservation": "MemoryReservation",
}
_CPU_FIELDS = {"--cpus": "NanoCpus", "--cpu-quota": "CpuQuota", "--cpu-period": "CpuPeriod"}


class JobLimits:
    def __init__(self, runner: Runner, note: Callable[[str], None]) -> None:
        self._memory, self._cpus = (runner.memory, runner.cpus) if runner.enforce else (0, 0)
        self._note = note
        self._cgroups: JobCgroups | None = None
        self._kills, self._kills_on_machine = self._count_kills(), _kills_on_machine()

    @property
    def memory(self) -> int:
        """0 if there is no limit."""
        return self._memory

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

    def for_containers(self) -> list[ContainerLimit]:
        """The daemon makes their cgroups. A daemon that cannot hold a quota only warns of it."""
        memory = dict.fromkeys(("--memory", "--memory-swap"), self._memory)
        limits = [ContainerLimit(memory, _MEMORY_FIELDS)] if self._memory else []
        quota = ContainerLimit({"--cpu-quota": self._cpus * _CPU_PERIOD}, _CPU_FIELDS)
        return [*limits, quota] if self._cpus else limits

    def container_options(self, given: Arguments) -> list[tuple[str, str]]:
        limits = (limit for limit in self.for_containers() if not given.values(*limit.fields))
        return [(name, str(value)) for limit in limits for name, value in limit.values.items()]

    def note_containers(self, *, is_proxied: bool) -> None:
        if self._memory or self._cpus:
            others = "" if is_proxied else ", and do not hold those that its steps start"
            self._note(f"the runner's limits hold each of the job's containers separately{others}")

    def out_of_memory(self, status: int, host: HostTarget, *, uses_docker: bool = False) -> str:
        """What to say of a command that has ended, if the kernel has killed for memory meanwhile.

        Outside the job's cgroup, only the machine's kills are counted, so it must have been killed.
        """
        before, self._kills = self._kills, self._count_kills()
        if status == 128 + signal.SIGKILL:
            _kills_in_period.cache_clear()
        on_machine, self._kills_on_machine = self._kills_on_machine, _kills_on_machine()
        # Systemd removes a scope with its last process, and the count goes with it.
        in_group = self._group and (self._kills > before or (host.lost and self._kills < 0))
        is_killed = status == 128 + signal.SIGKILL and self._kills_on_machine > on_machine
        if not in_group and not (is_killed and (uses_docker or not self._group)):
            return ""
        # A container's peak goes with its cgroup.
        peak = (self._peak() if in_group else 0) or (0 if uses_docker else host.peak_memory)
        at_peak = f" at a peak of {size(peak)}" if peak else ""
        limit = f"; its runner allows {size(self._memory)}" if self._group else ""
        return f"out of memory: the kernel killed a process of the job{at_peak}{limit}"

    @property
    def _group(self) -> Path | None:
        return self._cgroups.memory if self._cgroups else None

    def _count_kills(self) -> int:
        return _kills_in(self._group, "memory.events", "memory.oom_control") if self._group else -1

    def _peak(self) -> int:
        files = ("memory.peak", "memory.max_usage_in_bytes")
        return int(_read(self._group, *files) or 0) if self._group else 0


def _kills_on_machine() -> int:
    return _kills_in_period(time.monotonic() // _RECOUNT_SECONDS)


@lru_cache(maxsize=1)
def _kills_in_period(_period: float) -> int:
    return _kills_in(Path("/proc"), "vmstat")


def _kills_in(folder: Path, *names: str) -> int:
    """-1 if there is no count."""
    _, found, rest = _read(folder, *names).partition("oom_kill ")
    return int(rest.split(None, 1)[0]) if found else -1


def _read(folder: Path, *names: str) -> str:
    """The first that there is, since the two versions of cgroups name them differently."""
    for name in names:
        with contextlib.suppress(OSError):
            return (folder / name).read_text()
    return ""
