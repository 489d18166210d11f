"""Runs one cell, as the PyTorch worker or as the user's command, and makes its result."""

import asyncio
import contextlib
import dataclasses
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import asdict, replace

from hotlap.bench.formats.command_output import read_cell_output
from hotlap.bench.results import LATENCY, CellResult, metric
from hotlap.bench.suite.schema import PLACEHOLDER, Task
from hotlap.checks.processes import describe_exit, last_line, one_line
from hotlap.common.errors import HotlapError
from hotlap.sandbox.inside.processes import kill_group, kill_trees
from hotlap.source.working_tree import WorkingTree

# Neither Hotlap's folder nor the current one, which may be PyTorch's source, stays on the path.
_START_WORKER = (
    "import sys; sys.path[:] = sys.argv.pop(1), *filter(None, sys.path);"
    "from inside.worker import main; del sys.path[0]; main()"
)
# It leads the cell's process group, and ends the group when its pipe from Hotlap closes.
_GUARD = ("/bin/sh", "-c", "trap '' INT TERM HUP; read _; kill -KILL 0")
_SECONDS_TO_DIE = 5  # A process that is stuck in a GPU driver ignores even SIGKILL.
_NO_MEMORY = re.compile(r"out of memory|MemoryError|std::bad_alloc|RESOURCE_EXHAUSTED", re.I)
_READ_BYTES = 16 << 20
_STARTUP_FOLDER = Path(__file__).parents[1] / "inside/startup"


@dataclass(frozen=True)
class CellLaunch:
    python: str
    folder: Path
    env: Mapping[str, str]
    lease_lock: int
    log: Path
    channel: int | None = None  # to the process that this one takes turns with
    leads: bool = True


class _WorkerResult(msgspec.Struct):
    """What inside/request.py's ResultFile writes."""

    status: str = "fail_to_run"
    finished: bool = False
    reason: str = ""
    batch_size: int | None = None
    metrics: dict[str, float] = {}
    latencies: tuple[float, ...] = ()
    baseline: tuple[float, ...] = ()
    outputs: dict[str, tuple[float, ...]] = {}
    tolerance: float = 0
    environment: dict[str, str] = {}


async def run_cell(task: Task, launch: CellLaunch) -> CellResult:
    start = time.monotonic()
    run = _run_command if task.source.kind == "command" else _run_worker
    with tempfile.TemporaryDirectory(prefix="hotlap-cell-", ignore_cleanup_errors=True) as scratch:
        try:
            result = await run(task, launch, Path(scratch))
        except HotlapError as error:
            result = CellResult(task.cell, "fail_to_run", reason=str(error))
    return replace(result, reason=one_line(result.reason), seconds=time.monotonic() - start)


async def _run_worker(task: Task, launch: CellLaunch, scratch: Path) -> CellResult:
    file, bench = scratch / "result.json", Path(__file__).parents[1]
    argv = [launch.python, "-c", _START_WORKER, str(bench), _request(task, launch), str(file)]
    exit_status = await _run(argv, task, launch, launch.log)
    result = msgspec.json.decode(file.read_bytes() if file.exists() else b"{}", type=_WorkerResult)
    if exit_status != 0 or not result.finished:
        return _failure(task, exit_status, result.status, launch.log)
    metrics = {
        name: metric(name, value, result.latencies if name == LATENCY else ())
        for name, value in result.metrics.items()
    }
    return CellResult(
        task.cell,
        result.status,
        metrics,
        reason=result.reason,
        baseline=result.baseline,
        batch_size=result.batch_size or 0,
        environment=result.environment,
        outputs=result.outputs,
        tolerance=result.tolerance,
    )


def _request(task: Task, launch: CellLaunch) -> str:
    source, fields = task.source, asdict(task.cell) | asdict(task.options)
    fields |= {"source": source.kind, "function": source.function, "checkout": source.checkout}
    fields |= {"channel": launch.channel, "leads": launch.leads}
    if task.cell.device != "cpu":
        fields["clock"] = "wall"  # The processor's time says nothing of an accelerator's.
    for name in ("suite", "timeout", "python", "env"):
        del fields[name]
    return msgspec.json.encode(fields).decode()


async def _run_command(task: Task, launch: CellLaunch, scratch: Path) -> CellResult:
    csv, printed = scratch / "results.csv", launch.log.with_suffix(".out")
    values = asdict(task.cell) | {"python": launch.python, "csv": str(csv)}
    values["batch-size"] = str(task.options.batch_size or 1)
    argv = [PLACEHOLDER.sub(lambda m: values.get(m[1], m[0]), one) for one in task.source.command]
    if argv[0] in ("python", "python3"):
        argv[0] = launch.python
    exit_status = await _run(argv, task, _with_root_importable(launch), printed)
    if exit_status != 0:
        return _failure(task, exit_status, "fail_to_run", launch.log)
    return read_cell_output(task.cell, _end_of(printed), csv)


def _with_root_importable(launch: CellLaunch) -> CellLaunch:
    path = os.pathsep.join(filter(None, [launch.env.get("PYTHONPATH"), str(_STARTUP_FOLDER)]))
    root = WorkingTree.find(launch.folder).root
    env = {**launch.env, "PYTHONPATH": path, "HOTLAP_REPOSITORY_ROOT": str(root)}
    return dataclasses.replace(launch, env=env)


async def _run(argv: list[str], task: Task, launch: CellLaunch, printed: Path) -> int | None:
    for file in {printed, launch.log}:
        file.write_bytes(b"")
    with printed.open("ab") as out, launch.log.open("ab") as err:
        try:
            return await _run_process(argv, launch, out, err, task.options.timeout)
        except OSError as error:
            raise HotlapError(f"cannot start {argv[0]}: {error.strerror}") from None
        except ValueError as error:  # An argument holds a NUL, or what the locale cannot spell.
            raise HotlapError(f"cannot start {argv[0]}: {error}") from None


async def _run_process(
    argv: list[str], launch: CellLaunch, out: IO[bytes], err: IO[bytes], seconds: float
) -> int | None:
    """Its exit status, or None if the time ran out. Nothing is left, even if Hotlap is killed."""
    with _guarded_group(launch.lease_lock) as group:
        process = await asyncio.create_subprocess_exec(
            *argv,
            cwd=launch.folder,
            env=launch.env,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            process_group=group,
            pass_fds=[] if launch.channel is None else [launch.channel],
        )
        try:
            return await asyncio.wait_for(process.wait(), seconds)
        except TimeoutError:
            return None
        finally:
            if process.returncode is None:
                kill_trees(lambda _: [process.pid])
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), _SECONDS_TO_DIE)


@contextlib.contextmanager
def _guarded_group(lease_lock: int) -> Iterator[int]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        _GUARD,
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        process_group=0,
        pass_fds=[lease_lock],
    ) as guard:
        try:
            yield guard.pid
        finally:
            kill_group(guard.pid)


def _failure(task: Task, exit_status: int | None, status: str, log: Path) -> CellResult:
    """`status` is for a failure that is neither of time nor of memory."""
    if exit_status is None:
        reason = f"still running after {task.options.timeout:g} s; see the suite's timeout"
        return CellResult(task.cell, "timeout", reason=reason)
    if exit_status == -signal.SIGKILL:
        return CellResult(task.cell, "OOM", reason="killed with SIGKILL, as when memory runs out")
    # After a fatal signal, the log ends with Python's stack and not with the cause.
    said = _end_of(log).partition("Fatal Python error")[0][-2000:]
    reason = ": ".join(filter(None, [describe_exit(exit_status), last_line(said)]))
    return CellResult(task.cell, "OOM" if _NO_MEMORY.search(said) else status, reason=reason)


def _end_of(file: Path) -> str:
    with file.open("rb") as opened:
        opened.seek(max(0, opened.seek(0, os.SEEK_END) - _READ_BYTES))
        return opened.read().decode("utf-8-sig", "replace")
