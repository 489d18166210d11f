"""Learns which step first read each tracked file and which steps wrote it, from the files' times.

Linux sets a file's access time at the first read after a write, so nothing has to watch the steps.
On a file system that is mounted with noatime, reads stay unknown. A warm job observes them itself.
"""

import asyncio
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from hotlap.common.files import CLOCK_TICK, link_status
from hotlap.runner.checkpoints.racy_index import RacyIndex
from hotlap.runner.steps.running_job import RunningJob
from hotlap.sandbox.inside.paths import is_within
from hotlap.sandbox.inside.wrapped_job import READ_ONLY_MOUNTS
from hotlap.sandbox.wrappers import recorded_lines
from hotlap.source.snapshot import Snapshot, tracked_paths

T = TypeVar("T")

SHELL = "(shell)"  # in place of a step's id
_KIND = stat.S_IFMT(0o177777) | stat.S_IXUSR  # the bits of a mode that git keeps

# What a step of a warm job saw: for each path that it came to, whether more than its name counts.
# That is a file's content or size, all of a folder's entries, or that nothing is there.
Sightings = dict[str, bool]
Status = Callable[[str], os.stat_result | None]  # of a path from the workspace
_Version = tuple[int, int, int] | None  # a file's kind, size and time, if it is there


class FileHistory(Struct, frozen=True):
    """Steps go by their ids, and files by their paths from the workspace."""

    reads: dict[str, list[str]] = {}
    writes: dict[str, list[str]] = {}
    versions: dict[str, str] = {}  # of written files, as steps left them
    # A step's read of these would not show, as when git or a shell read them before a resume.
    hidden_reads: dict[str, list[str]] = {}
    sightings: dict[str, Sightings] = {}  # in place of reads
    # These two have the folders of clones.
    checkouts: dict[str, list[str]] = {}  # by actions/checkout, which can make them anew
    moved_head: dict[str, list[str]] = {}

    def carried_over(
        self, kept: Mapping[str, str], repeated: Mapping[str, str], edited: Collection[str]
    ) -> "FileHistory":
        """With the steps' present ids. One that runs again is taken to read the same files."""
        reads, fresh = _renamed(self.reads, kept), set(edited)
        for step, paths in _renamed(self.reads, repeated).items():
            reads[step] = [path for path in paths if path not in fresh]
        writes = _renamed(self.writes, {**kept, SHELL: SHELL})
        others = _renamed(self.hidden_reads, kept), _renamed(self.sightings, kept)
        of_clones = _renamed(self.checkouts, kept), _renamed(self.moved_head, kept)
        return FileHistory(reads, writes, self.versions, *others, *of_clones)

    def pass_on_reads(self, dropped: str, following: str) -> None:
        """Only a file's first reader is known, so the step after it may have read the same."""
        paths = (*self.reads.get(dropped, ()), *self.hidden_reads.get(dropped, ()))
        self.hidden_reads[following] = [*self.hidden_reads.get(following, ()), *paths]


def _renamed(by_step: dict[str, T], new_ids: Mapping[str, str]) -> dict[str, T]:
    return {new_ids[step]: paths for step, paths in by_step.items() if step in new_ids}


def version_of(path: str) -> str:
    """Changes with the file's content or kind, but not with its owner."""
    return _as_text(_version(link_status(path)))


def status_in(workspace: Path) -> Status:
    top = str(workspace)
    return lambda path: link_status(f"{top}/{path}")


def own_clones(job: RunningJob, status_of: Status) -> list[str]:
    """The folders of those that have the run's own commit."""
    if not job.checkouts and status_of(".git"):  # A script made it.
        return ["."]
    return [one.path for one in job.checkouts.values() if one.commit]


def checked_out(job: RunningJob) -> Iterator[str]:
    """The tracked files of the job's own clones, and git's folders in all."""
    yield from (f"{path}/.git" for path in job.checkouts)
    for path in own_clones(job, status_in(job.folder.workspace)):
        yield from _in_clone(path, job.run.snapshot)


def _in_clone(path: str, snapshot: Snapshot) -> Iterator[str]:
    yield from (f"{path}/{name}" for name in (".git", *tracked_paths(snapshot)))
    for name, submodule in snapshot.submodules.items():
        yield from _in_clone(f"{path}/{name}", submodule)


class TrackedFiles:
    def __init__(self, job: RunningJob, earlier: FileHistory | None) -> None:
        self.history = earlier or FileHistory()
        self._job = job
        # It gives a new one for each look. A warm job has one that its observer does not notice.
        plain = status_in(job.folder.workspace)
        self.new_status: Callable[[], Status] = lambda: plain
        self._is_restored = earlier is not None
        self._steps: Sequence[str] = ()
        self._clones: dict[str, _Version] = {}  # with that of the log of each one's HEAD
        self._checkouts = dict(job.checkouts)
        self._versions: dict[str, _Version] = {}
        self._read = {path for paths in self.history.reads.values() for path in paths}
        self._mounts_seen = 0
        self._racy: list[RacyIndex] = []

    async def hand_to(self, *steps: str) -> None:
        """Credits what has happened to the steps that were running, and what follows to these."""
        running, self._steps = self._steps or steps, steps
        if self._job.folder.is_stacked and not self._is_restored:
            for step in running:  # An overlay leaves no times, so it may have seen anything.
                self.history.sightings.setdefault(step, {"": True})
        if self._job.run.keep and (self._clones or own_clones(self._job, self.new_status())):
            await asyncio.to_thread(self._look, running)
        self._is_restored = False

    def accept(self, paths: Collection[str]) -> None:
        """Their times were set by Hotlap, and by no step."""
        status = self.new_status()
        self._versions |= {one: _version(status(one)) for one in paths if one in self._versions}

    def _look(self, steps: Sequence[str]) -> None:
        """It comes between any two steps, and its loop runs for each tracked file."""
        written: list[str] = []
        read, status_of = [], self.new_status()
        index_times = {one: one.later_time(self._job.folder.slot) for one in self._racy}
        for folder in own_clones(self._job, status_of):
            written += self._add_clone(folder, self._job.run.snapshot, status_of)
        self._look_at_clones(steps, status_of)
        for path, version in self._versions.items():
            status = status_of(path)
            if (now := _version(status)) != version:
                self._versions[path] = now
                written.append(path)
            if status and status.st_atime_ns > status.st_mtime_ns and path not in self._read:
                read.append(path)
        self._confirm_indexes(index_times, has_writes=bool(written))
        self._read.update(read)
        self.history.versions.update((path, _as_text(self._versions[path])) for path in written)
        reads = self.history.hidden_reads if self._is_restored else self.history.reads
        mounted = (self.history.hidden_reads, self._newly_mounted())
        for part, paths in ((reads, read), (self.history.writes, written), mounted):
            for step in steps if paths else ():
                part[step] = [*dict.fromkeys([*part.get(step, ()), *paths])]
        newest = max((one[2] for one in self._versions.values() if one), default=0) / 1e9
        time.sleep(min(max(newest + CLOCK_TICK - time.time(), 0), CLOCK_TICK))

    def _confirm_indexes(self, times: Mapping[RacyIndex, int], *, has_writes: bool) -> None:
        """The times are from before the files were looked at. An overlay would copy the index."""
        if has_writes or self._job.folder.is_stacked:
            self._racy = []
        for index in [one for one in self._racy if times.get(one)]:
            index.confirm(times[index])
            self._racy.remove(index)

    def _newly_mounted(self) -> list[str]:
        """A container's reads through a read-only mount set no access time."""
        mounts = recorded_lines(self._job.folder, READ_ONLY_MOUNTS)
        new, self._mounts_seen = mounts[self._mounts_seen :], len(mounts)
        if not (tops := {*map(os.path.realpath, new)}):
            return []
        workspace = os.path.realpath(self._job.folder.workspace)
        return [
            path
            for path in self._versions
            if any(is_within(f"{workspace}/{path}", top) for top in tops)
        ]

    def _look_at_clones(self, steps: Sequence[str], status_of: Status) -> None:
        before, self._checkouts = self._checkouts, dict(self._job.checkouts)
        made = [path for path, one in self._checkouts.items() if one is not before.get(path)]
        for folder, version in self._clones.items():
            self._clones[folder] = _head_log(folder, status_of)
            if folder in made:
                self.history.checkouts.setdefault(steps[0], []).append(folder)
            elif self._clones[folder] != version:
                for step in steps:
                    self.history.moved_head.setdefault(step, []).append(folder)

    def _add_clone(self, folder: str, snapshot: Snapshot, status_of: Status) -> Iterator[str]:
        """Gives the files that the step which made the clone went on to write."""
        git_dir = os.path.normpath(f"{folder}/.git")
        if folder not in self._clones and status_of(git_dir):
            self._clones[folder] = _head_log(folder, status_of)
            index = None if self._is_restored else status_of(f"{git_dir}/index")
            if index and folder in self._job.checkouts:
                file = self._job.folder.workspace / git_dir / "index"
                self._racy.append(RacyIndex(file, index.st_mtime_ns))
            for name in tracked_paths(snapshot):
                path = name if folder == "." else f"{folder}/{name}"
                status = status_of(path)
                self._versions[path] = _version(status)
                if index and status and status.st_mtime_ns > index.st_mtime_ns:
                    yield path
        for name, submodule in snapshot.submodules.items():
            yield from self._add_clone(os.path.normpath(f"{folder}/{name}"), submodule, status_of)


def _head_log(folder: str, status_of: Status) -> _Version:
    return _version(status_of(os.path.normpath(f"{folder}/.git/logs/HEAD")))


def _version(status: os.stat_result | None) -> _Version:
    return status and (status.st_mode & _KIND, status.st_size, status.st_mtime_ns)


def _as_text(version: _Version) -> str:
    return "{:o} {} {}".format(*version) if version else ""
