"""Runs cells on a leased device: each alone, or two versions of one in lockstep."""

import asyncio
import contextlib
import hashlib
import os
import re
import socket
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hotlap.bench.results import SKIPPED, Cell, CellResult
from hotlap.bench.run.cell import CellLaunch, run_cell
from hotlap.bench.run.hardware import hardware_name, lease_variables, match_device
from hotlap.bench.run.preflight import python_for
from hotlap.bench.suite.model import Task
from hotlap.devices.hardware import hardware_here
from hotlap.devices.leases.folder import LeaseFolder
from hotlap.devices.leases.pool import Lease, Pool

Tell = Callable[[str], None]


def log_file(logs: Path, cell: Cell) -> Path:
    name = re.sub(r"[^\w.-]+", "-", str(cell), flags=re.ASCII)[:150]
    return logs / f"{name}-{hashlib.sha256(str(cell).encode()).hexdigest()[:6]}.log"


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
        need = match_device(task.cell.device, self.pool.hardware.found).need
        return self.pool.lease(need, "hotlap bench", self.tell)

    async def _run(
        self, task: Task, lease: Lease, channel: int | None = None, leads: bool = True
    ) -> CellResult:
        # A cache that was warm from the start would make compile times mean nothing.
        env = {"TORCHINDUCTOR_CACHE_DIR": str(self.scratch / "inductor"), **os.environ}
        env |= task.options.env | lease_variables(lease, self.scratch)
        python, log = python_for(task, self.folder, self.python), log_file(self.logs, task.cell)
        launch = CellLaunch(python, self.folder, env, lease.lock, log, channel, leads)
        result = await run_cell(task, launch)
        return replace(result, hardware=result.hardware or hardware_name(lease, env, task))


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
