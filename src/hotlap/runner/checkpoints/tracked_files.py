"""Learns which step first read each tracked file and which steps wrote it, from the files' times.

Linux sets a file's access time at the first read after a write, so nothing has to watch the steps.
On a file system that is mounted with noatime, reads stay unknown.
"""

import asyncio
import contextlib
import os
import stat
import time
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from hotlap.runner.steps.running_job import RunningJob
from hotlap.source.snapshot import Snapshot, tracked_paths

SHELL = "(shell)"  # in place of a step's id
_CLOCK_TICK = 0.011  # Within this, two changes to a file may get the same time.


class FileHistory(Struct, frozen=True):
    """Steps go by their ids, and files by their paths from the workspace."""

    reads: dict[str, list[str]] = {}
    writes: dict[str, list[str]] = {}
    versions: dict[str, str] = {}  # of written files, as steps left them
    # Git or a shell read these before the job was resumed, so a step's read would not show.
    hidden_reads: dict[str, list[str]] = {}

    def carried_over(
        self, kept: Mapping[str, str], repeated: Mapping[str, str], edited: Collection[str]
    ) -> "FileHistory":
        """With the steps' present ids. One that runs again is taken to read the same files."""
        reads, fresh = _renamed(self.reads, kept), set(edited)
        for step, paths in _renamed(self.reads, repeated).items():
            reads[step] = [path for path in paths if path not in fresh]
        writes = _renamed(self.writes, {**kept, SHELL: SHELL})
        return FileHistory(reads, writes, self.versions, _renamed(self.hidden_reads, kept))


def _renamed(by_step: dict[str, list[str]], new_ids: Mapping[str, str]) -> dict[str, list[str]]:
    return {new_ids[step]: paths for step, paths in by_step.items() if step in new_ids}


def version_of(path: str) -> str:
    """Changes with the file's content or kind, but not with its owner."""
    return _version(_status(path))


class TrackedFiles:
    def __init__(self, job: RunningJob, earlier: FileHistory | None) -> None:
        self.history = earlier or FileHistory()
        self._job = job
        self._workspace = str(job.folder.workspace)
        self._is_restored = earlier is not None
        self._steps: Sequence[str] = ()
        self._clones: set[str] = set()
        self._versions: dict[str, str] = {}
        self._read = {path for paths in self.history.reads.values() for path in paths}

    async def hand_to(self, *steps: str) -> None:
        """Credits what has happened to the steps that were running, and what follows to these."""
        running, self._steps = self._steps or steps, steps
        if self._job.run.keep and (self._clones or any(self._own_clones())):
            await asyncio.to_thread(self._look, running)
        self._is_restored = False

    def _own_clones(self) -> Iterator[str]:
        checkouts = self._job.checkouts.values()
        yield from (one.path for one in checkouts if one.commit)
        if not checkouts and os.path.exists(f"{self._workspace}/.git"):  # A script made it.
            yield "."

    def _look(self, steps: Sequence[str]) -> None:
        written: list[str] = []
        read, newest = [], 0.0
        for folder in self._own_clones():
            written += self._add_clone(folder, self._job.run.snapshot)
        for path, version in self._versions.items():
            status = _status(f"{self._workspace}/{path}")
            if (now := _version(status)) != version:
                self._versions[path] = now
                written.append(path)
            if status and status.st_atime_ns > status.st_mtime_ns and path not in self._read:
                read.append(path)
            newest = max(newest, status.st_mtime if status else 0)
        self._read.update(read)
        self.history.versions.update((path, self._versions[path]) for path in written)
        reads = self.history.hidden_reads if self._is_restored else self.history.reads
        for part, paths in ((reads, read), (self.history.writes, written)):
            for step in steps if paths else ():
                part[step] = [*dict.fromkeys([*part.get(step, ()), *paths])]
        time.sleep(min(max(newest + _CLOCK_TICK - time.time(), 0), _CLOCK_TICK))

    def _add_clone(self, folder: str, snapshot: Snapshot) -> Iterator[str]:
        """Gives the files that the step which made the clone went on to write."""
        git_dir = f"{self._workspace}/{folder}/.git"
        if folder not in self._clones and os.path.exists(git_dir):
            self._clones.add(folder)
            index = None if self._is_restored else _status(f"{git_dir}/index")
            for name in tracked_paths(snapshot):
                path = name if folder == "." else f"{folder}/{name}"
                status = _status(f"{self._workspace}/{path}")
                self._versions[path] = _version(status)
                if index and status and status.st_mtime_ns > index.st_mtime_ns:
                    yield path
        for name, submodule in snapshot.submodules.items():
            yield from self._add_clone(os.path.normpath(f"{folder}/{name}"), submodule)


def _status(path: str) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        return os.lstat(path)
    return None


def _version(status: os.stat_result | None) -> str:
    if status is None:
        return ""
    kind = stat.S_IFMT(status.st_mode) | status.st_mode & stat.S_IXUSR
    return f"{kind:o} {status.st_size} {status.st_mtime_ns}"
