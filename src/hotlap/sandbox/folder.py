"""A job's own folder, laid out as on GitHub, from claiming its slot to clearing it."""

import asyncio
import contextlib
import fcntl
import itertools
import json
import os
import shutil
import time
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import IO

from hotlap.common.files import write_file
from hotlap.common.tasks import in_daemon_thread
from hotlap.sandbox.docker import leftovers
from hotlap.sandbox.docker.daemon import Daemon
from hotlap.sandbox.inside.processes import kill_trees
from hotlap.sandbox.job_paths import JobPaths
from hotlap.sandbox.removal import BackgroundRemover, remove_tree

JOB_DIR_VARIABLE = "HOTLAP_JOB_DIR"
SCRIPT_NAME = r"script-\d+(\.\w+)?"  # of a step's, in `temp`

_AMPLE_ROOM = 20 << 30  # With less, the next job may need the space that this one took.
_BRIEF_SECONDS = 1  # No job writes much in that time.


class JobFolder:
    """`root` is the job's own: three levels above the workspace, as some jobs mount that much."""

    def __init__(self, slot: Path, repository_name: str = "") -> None:
        self.slot = slot
        self.id = os.urandom(4).hex()
        self.layer = slot / "layer"  # what the sandbox has written
        self.own_layers = slot / "layers"  # a warm job's, of the steps that are not for reuse
        self.stack_file = slot / "layers.json"  # names all its layers, once it is kept
        self.transfers = slot / "transfers"
        self.docker_record = slot / leftovers.RECORD
        self.image_tags = slot / "tags.json"
        self.root = slot / "runner"
        self._repository_name = repository_name
        self.reach_through(self.root / "work")
        self.job_dir = self.work / "_hotlap"
        self.docker_marker = self.job_dir / "docker-used"
        self.docker_socket = self.job_dir / "docker.sock"
        # What a sandbox changes:
        self.seen = JobPaths.under(self.root)
        self.proxied_socket = ""  # the daemon's, in whose place the job has `docker_socket`

    def reach_through(self, work: Path) -> None:
        """A folder that is stacked from layers is whole only in its sandbox."""
        self.is_stacked = work != self.root / "work"
        self.work = work
        self.workspace = work / self._repository_name / self._repository_name
        self.temp = work / "_temp"
        self.command_files = self.temp / "_runner_file_commands"
        self.event_file = self.temp / "_github_workflow" / "event.json"
        self.actions = work / "_actions"
        self.tools = work / "_tool"

    def real_paths(self) -> dict[str, str]:
        """Where the host has the job's folders, by the paths that the job knows."""
        seen = self.seen
        paths = {str(self.root): self.root, seen.work: self.work, seen.tools: self.tools}
        paths |= {os.path.dirname(seen.work): self.root} if seen.has_parent else {}
        paths |= {self.proxied_socket: self.docker_socket} if self.proxied_socket else {}
        return {path: str(real) for path, real in paths.items()}

    def seen_paths(self) -> dict[str, str]:
        """The reverse. `job_dir` keeps the host's path, which tells one job from another."""
        paths = {self.work: self.seen.work, self.tools: self.seen.tools, self.job_dir: self.job_dir}
        return {str(real): str(path) for real, path in paths.items()}

    def make(self) -> None:
        """Makes what is missing."""
        above = (self.slot, self.root, self.work, self.workspace.parent, self.temp)
        own = (self.workspace, self.command_files, self.event_file.parent, self.tools, self.job_dir)
        for path in (*above, *own):
            path.mkdir(exist_ok=True)

    def remember_daemon(self, daemon: Daemon) -> None:
        """Leaves what the next command needs to clean up, should this one be killed."""
        write_file(self.docker_record, json.dumps([daemon.command, daemon.host, self.id]).encode())


@contextlib.asynccontextmanager
async def claim_folder(
    home: Path,
    repository_name: str,
    remover: BackgroundRemover,
    number: int | None = None,
    waiting: Callable[[], None] = lambda: None,
) -> AsyncIterator[JobFolder]:
    """The slot of that number, as soon as it is free.

    By default the lowest free one, so that even without a sandbox a job's paths seldom change.
    """
    (slots := home / "work").mkdir(exist_ok=True)
    for candidate in itertools.count() if number is None else [number]:
        with _lock_file(slot := slots / str(candidate)) as lock:
            if not _try_lock(lock):
                if number is None:
                    continue
                waiting()
                await in_daemon_thread(fcntl.flock, lock, fcntl.LOCK_EX)
            async with _occupied(JobFolder(slot, repository_name), remover) as folder:
                yield folder
            return


@contextlib.asynccontextmanager
async def hold_lock(path: Path, waiting: Callable[[], None]) -> AsyncIterator[None]:
    """Locks the file, if it is still there."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(FileNotFoundError):
            if not _try_lock(lock := stack.enter_context(_unlocking(path.open("r+b")))):
                waiting()
                await in_daemon_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        yield


@contextlib.asynccontextmanager
async def _occupied(folder: JobFolder, remover: BackgroundRemover) -> AsyncIterator[JobFolder]:
    if folder.slot.exists():
        await asyncio.to_thread(_clear_after_kill, folder)
    began = time.monotonic()
    try:
        folder.make()
        yield folder
    finally:
        if dropped := _set_aside(folder):
            remover.add(dropped, is_small=time.monotonic() - began < _BRIEF_SECONDS)
        else:
            await asyncio.to_thread(_clear, folder)


def clear_abandoned(home: Path) -> None:
    """Removes the processes, containers and folders of jobs whose Hotlap was killed."""
    leftovers.remove_postponed(home)
    for slot in sorted((home / "work").glob("*")):
        if slot.is_dir():
            with _lock_file(slot) as lock:
                if _try_lock(lock):
                    _clear_after_kill(JobFolder(slot))


def remove_folder(folder: JobFolder) -> None:
    """With Docker's help, if a container has left files that belong to root."""
    docker = leftovers.read_record(folder.docker_record)
    remove_tree(folder.slot)
    if docker and folder.slot.exists() and docker[0].answers():
        from hotlap.sandbox.inside.docker.root_files import run_as_root

        daemon, job = docker
        rm = os.path.realpath(shutil.which("rm") or "/bin/rm")
        left = (f"/job/{name}" for name in os.listdir(folder.slot))
        run_as_root(daemon.ask, job, str(folder.slot), [rm, "-rf", "--one-file-system", *left])
        remove_tree(folder.slot)


def remove_containers(folder: JobFolder) -> None:
    if _has_used_docker(folder):
        leftovers.remove_or_postpone(folder.slot.parents[1], folder.docker_record, str(folder.root))


def kill_processes(job_dir: Path) -> None:
    """Finds a job's processes by their environment, for when no supervisor is there to end them."""
    import psutil

    def marked(_: object) -> list[int]:
        return [
            process.pid
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(JOB_DIR_VARIABLE) == str(job_dir)
        ]

    for _ in range(100):  # until they have ended
        if not kill_trees(marked):
            return


def _clear_after_kill(folder: JobFolder) -> None:
    kill_processes(folder.job_dir)
    _clear(folder)


def _set_aside(folder: JobFolder) -> Path | None:
    """Frees the slot at once, if its folder can wait to be removed. Gives where that is now."""
    dropped = folder.slot.parents[1] / "dropped"
    with contextlib.suppress(OSError):
        if not _has_used_docker(folder) and shutil.disk_usage(folder.slot).free > _AMPLE_ROOM:
            dropped.mkdir(exist_ok=True)
            return folder.slot.rename(dropped / folder.id)
    return None


def _has_used_docker(folder: JobFolder) -> bool:
    """A job that has removed the evidence may have."""
    return folder.docker_marker.exists() or not folder.job_dir.exists()


def _clear(folder: JobFolder) -> None:
    remove_containers(folder)
    remove_folder(folder)
    if folder.slot.exists() and folder.slot.name.isdigit():  # Frees the slot, whatever is left.
        folder.slot.rename(folder.slot.with_name(f"left-{folder.id}"))


def _lock_file(slot: Path) -> contextlib.AbstractContextManager[IO[bytes]]:
    return _unlocking(open(f"{slot}.lock", "ab", buffering=0))


@contextlib.contextmanager
def _unlocking(lock: IO[bytes]) -> Iterator[IO[bytes]]:
    """Closing is not enough: a program that another thread is starting has a copy of the file."""
    with lock:
        try:
            yield lock
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)


def _try_lock(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
