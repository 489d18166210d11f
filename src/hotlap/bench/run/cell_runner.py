"""Runs cells on a leased device: each alone, or two versions of one in lockstep."""

import asyncio
import contextlib
import functools
import hashlib
import os
import platform
import re
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hotlap.bench.results import SKIPPED, Cell, CellResult
from hotlap.bench.run.cell import CellLaunch, run_cell
from hotlap.bench.suite.schema import Task
from hotlap.checks.environment.probes import find_python
from hotlap.common.deadlines import QUESTION_SECONDS, run_within
from hotlap.common.errors import HotlapError
from hotlap.config import Runner
from hotlap.devices import visible
from hotlap.devices.hardware import LEASE_VARIABLE, describe_lease, hardware_here
from hotlap.devices.leases.folder import FOLDER_VARIABLE, LeaseFolder
from hotlap.devices.leases.pool import Lease, Pool
from hotlap.devices.matching import Match, match
from hotlap.devices.model import DeviceInventory

Tell = Callable[[str], None]


@dataclass(frozen=True)
class CellRunner:
    pool: Pool
    loop: asyncio.Runner
    folder: Path
    python: str | None
    scratch: Path
    logs: Path
    tell: Tell  # hears why a cell waits

    def run(self, task: Task) -> CellResult:
        if task.skip:
            return CellResult(task.cell, SKIPPED, reason=task.skip)
        return self.loop.run(self._alone(task))

    def run_in_lockstep(
        self, task: Task, other: "CellRunner", other_task: Task
    ) -> tuple[CellResult, CellResult]:
        """Two live processes under one lease, which take turns at every sample. This one leads."""
        return self.loop.run(self._in_lockstep(task, other, other_task))

    async def _alone(self, task: Task) -> CellResult:
        async with self._lease(task) as lease:
            return await self._run(task, lease)

    async def _in_lockstep(
        self, task: Task, other: "CellRunner", other_task: Task
    ) -> tuple[CellResult, CellResult]:
        near, far = socket.socketpair()
        with near, far:
            async with self._lease(task) as lease:
                return await asyncio.gather(
                    self._run_side(task, lease, near, leads=True),
                    other._run_side(other_task, lease, far, leads=False),
                )

    async def _run_side(
        self, task: Task, lease: Lease, end: socket.socket, leads: bool
    ) -> CellResult:
        try:
            return await self._run(task, lease, end.fileno(), leads)
        finally:
            # Unlike closing, this frees the other even if a stray child still holds a copy.
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _lease(self, task: Task) -> contextlib.AbstractAsyncContextManager[Lease]:
        need = _match_device(task.cell.device, self.pool.hardware.found).need
        return self.pool.lease(need, "hotlap bench", self.tell)

    async def _run(
        self, task: Task, lease: Lease, channel: int | None = None, leads: bool = True
    ) -> CellResult:
        # A cache that was warm from the start would make compile times mean nothing.
        env = {"TORCHINDUCTOR_CACHE_DIR": str(self.scratch / "inductor"), **os.environ}
        env = visible.without_rocr_list(env | task.options.env)
        env |= _lease_variables(lease, self.scratch)
        python, log = python_for(task, self.folder, self.python), log_file(self.logs, task.cell)
        launch = CellLaunch(python, self.folder, env, lease.lock, log, channel, leads)
        result = await run_cell(task, launch)
        return replace(result, hardware=result.hardware or _hardware_name(lease, env, task))


@contextlib.contextmanager
def open_cell_runner(
    folder: Path, python: str | None, logs: Path | None, tell: Tell
) -> Iterator[CellRunner]:
    with (
        tempfile.TemporaryDirectory(prefix="hotlap-bench-", ignore_cleanup_errors=True) as made,
        contextlib.closing(Pool(hardware_here(), LeaseFolder())) as pool,
        asyncio.Runner() as loop,
    ):
        scratch = Path(made)
        yield CellRunner(pool, loop, folder.absolute(), python, scratch, logs or scratch, tell)


def log_file(logs: Path, cell: Cell) -> Path:
    name = re.sub(r"[^\w.-]+", "-", str(cell), flags=re.ASCII)[:150]
    return logs / f"{name}-{hashlib.sha256(str(cell).encode()).hexdigest()[:6]}.log"


def python_for(task: Task, folder: Path, named: str | None) -> str:
    """The suite's own, else the one `named` on the command line, else the first on PATH."""
    if task.options.python:
        own = os.path.expanduser(task.options.python)
        named = str(folder / own) if (folder / own).exists() else own
    if found := find_python(named, os.environ):
        return os.path.abspath(found)  # Not resolved: an environment's python is a link.
    if task.source.kind == "command":
        return "python"
    raise HotlapError("no Python is on PATH; name one with --python")


def with_skips(tasks: Sequence[Task]) -> list[Task]:
    """Marks those whose device this machine lacks."""
    devices = {task.cell.device for task in tasks} - {"cpu"}
    survey = hardware_here().found if devices else DeviceInventory()
    lacks = {device: _match_device(device, survey).unavailable for device in devices}
    return [replace(task, skip=task.skip or lacks.get(task.cell.device, "")) for task in tasks]


def _match_device(device: str, survey: DeviceInventory) -> Match:
    """The processor is everyone's, so a cell has it alone only if it has the whole machine."""
    if device == "cpu":
        return match((), Runner(devices=0, exclusive=True), survey)
    kinds = {one.kind for one in survey.devices}
    is_amd = device == "cuda" and "cuda" not in kinds and "rocm" in kinds  # PyTorch's name for it
    return match((), Runner(devices=1, kind="rocm" if is_amd else device), survey)


def _lease_variables(lease: Lease, scratch: Path) -> dict[str, str]:
    """With a pool of its own, so that a cell that calls Hotlap does not wait for itself."""
    return visible.variables(lease.devices, alone=False) | {
        LEASE_VARIABLE: describe_lease(visible.as_listed(lease.devices, alone=False)),
        FOLDER_VARIABLE: str(scratch / "leases"),
    }


def _hardware_name(lease: Lease, env: Mapping[str, str], task: Task) -> str:
    if lease.devices:
        return lease.devices[0].model or lease.devices[0].kind
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    threads = env.get("OMP_NUM_THREADS") or str(cores)
    clock = ", CPU time" if task.options.clock == "cpu" and task.source.kind != "command" else ""
    return f"{_processor()}, {threads} {'thread' if threads == '1' else 'threads'}{clock}"


@functools.cache
def _processor() -> str:
    with contextlib.suppress(OSError):
        if sys.platform == "darwin":
            asked = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return str(run_within(QUESTION_SECONDS, asked, text=True).stdout).strip()
        listed = Path("/proc/cpuinfo").read_text()
        if found := re.search(r"(?m)^(?:model name|CPU part)\s*: (.+)", listed):
            return " ".join(found[1].split())
    return platform.machine()
