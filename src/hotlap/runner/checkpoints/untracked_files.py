"""Marks how a job's untracked files stood before each step, so that a resume can go back there.

A mark is a time and a count. Files that changed after that time are the work of later steps. If the
others still make up the count, those steps only added files, and removing these undoes them.
"""

import asyncio
import os
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from hotlap.common.files import link_status
from hotlap.runner.checkpoints.tracked_files import checked_out, own_clones, status_in
from hotlap.runner.steps.running_job import RunningJob
from hotlap.sandbox.mounts import written_folders
from hotlap.workflow.model import Use

_OWN_FILE = re.compile(r"work/_temp/script-\d+(\.\w+)?|/tmp/hotlap-\w+\.sock")


class StepMark(Struct, frozen=True):
    time: int  # in nanoseconds, by the file system's clock
    count: int
    # From then until the next mark. Only the topmost are named.
    made_folders: list[str] = []
    removed_folders: list[str] = []


class UntrackedHistory(Struct):
    marks: dict[str, StepMark] = {}  # by the ids of steps, in their order
    # When the job failed, and when it was resumed. What changed in between is a shell's work.
    pauses: list[tuple[int, int]] = []
    ended: int = 0

    def after(self, kept: Collection[str]) -> list[StepMark]:
        """Those of the steps that follow all these."""
        ends = (count for count, step in enumerate(self.marks, 1) if step in kept)
        return list(self.marks.values())[max(ends, default=0) :]

    def carried_over(self, kept: Mapping[str, str], following: str) -> "UntrackedHistory":
        """With the steps' present ids. What the others have left counts for the `following` one."""
        marks = {kept[step]: mark for step, mark in self.marks.items() if step in kept}
        if following and (later := self.after(kept)):
            made = [name for mark in later for name in mark.made_folders]
            removed = [name for mark in later for name in mark.removed_folders]
            marks[following] = StepMark(later[0].time, later[0].count, made, removed)
        return UntrackedHistory(marks, self.pauses)


class UntrackedPath(NamedTuple):
    name: str  # from the job's folder, or else the absolute path at which the job sees it
    path: str  # on the machine
    is_folder: bool
    covers_machine: bool  # whether it is the sandbox's version of one of the machine's


class UntrackedTree:
    """A job's folder and what its sandbox has written, less tracked files and Hotlap's own."""

    def __init__(self, job: RunningJob) -> None:
        folder, sandbox = job.folder, job.environment.machine.sandbox
        own = (folder.job_dir, folder.actions, folder.command_files, folder.event_file.parent)
        paths = [*map(str, own), *(f"{folder.workspace}/{one}" for one in checked_out(job))]
        self._left_out = {os.path.normpath(one).removeprefix(f"{folder.root}/") for one in paths}
        if sandbox:
            mounts = (one.path for one in sandbox.mounts if one.kind in ("link", "share", "show"))
            self._left_out |= {*mounts, *sandbox.shares, folder.seen.tools}
        self.tops = [UntrackedPath("", str(folder.root), True, False)]
        self.tops += (
            UntrackedPath(*one, True, True) for one in written_folders(folder.layer).items()
        )

    def inside(self, folder: UntrackedPath) -> Iterator[UntrackedPath]:
        """A folder that cannot be listed counts as a file."""
        try:
            found = list(os.scandir(folder.path))
        except OSError:
            yield folder._replace(is_folder=False)
            return
        for one in found:
            name = os.path.join(folder.name, one.name)
            if name not in self._left_out and not _OWN_FILE.fullmatch(name):
                covers_machine = folder.covers_machine and os.path.lexists(name)
                yield UntrackedPath(
                    name, one.path, one.is_dir(follow_symlinks=False), covers_machine
                )

    def entries(self) -> list[UntrackedPath]:
        """Each folder comes before what is in it."""
        found = list(self.tops)
        for one in found:
            found += self.inside(one) if one.is_folder else ()
        return found


def new_file_time(folder: Path) -> int:
    """Later than any file's so far, and no later than any to come. That clock moves in ticks."""
    (clock := folder / "clock").touch()
    before = clock.stat().st_ctime_ns
    while (now := clock.stat().st_ctime_ns) == before:
        time.sleep(0.001)
        clock.touch()
    return now


class _Listing(NamedTuple):
    changed: int
    covers_machine: bool
    files: int
    folders: Sequence[UntrackedPath]


class UntrackedFiles:
    """Only a job with a checkout is marked, as no edit of a file takes another back."""

    def __init__(self, job: RunningJob, earlier: UntrackedHistory | None) -> None:
        self.history = earlier or UntrackedHistory()
        self._job = job
        uses = (step.work for step in job.spec.job.steps if isinstance(step.work, Use))
        self._has_checkout = any(one.action.name == "actions/checkout" for one in uses)
        self._tree: UntrackedTree | None = None
        self._clones: list[str] = []  # those that it leaves out
        self._listings: dict[str, _Listing] = {}
        self._status_of = status_in(job.folder.workspace)
        self._step = ""

    async def mark(self, step: str = "") -> None:
        """Before that step, or after the last. A warm job's layers take the place of marks."""
        job = self._job
        is_wanted = job.run.keep and not job.folder.is_stacked
        if is_wanted and (self._has_checkout or own_clones(job, self._status_of)):
            await asyncio.to_thread(self._mark, step)

    def _mark(self, step: str) -> None:
        before, self._listings = self._listings, self._list()
        if mark := self.history.marks.get(self._step):
            mark.made_folders.extend(_topmost_added(before, self._listings))
            mark.removed_folders.extend(_topmost_added(self._listings, before))
        count = sum(one.files for one in self._listings.values())
        self.history.ended, self._step = new_file_time(self._job.folder.slot), step
        if step:
            self.history.marks.setdefault(step, StepMark(self.history.ended, count))

    def _list(self) -> dict[str, _Listing]:
        """By the folders' names. Only those whose entries have changed are read again."""
        known, clones = (
            self._listings,
            [*self._job.checkouts, *own_clones(self._job, self._status_of)],
        )
        if self._tree is None or self._clones != clones:
            known, self._clones, self._tree = {}, clones, UntrackedTree(self._job)
        listings, folders = {}, list(self._tree.tops)
        for folder in folders:
            if status := link_status(folder.path):
                listing = known.get(folder.name)
                if listing is None or listing.changed != status.st_ctime_ns:
                    listing = _listing(folder, status.st_ctime_ns, [*self._tree.inside(folder)])
                listings[folder.name] = listing
                folders += listing.folders
        return listings


def _listing(folder: UntrackedPath, changed: int, entries: Sequence[UntrackedPath]) -> _Listing:
    files = sum(not (one.is_folder or one.covers_machine) for one in entries)
    return _Listing(
        changed, folder.covers_machine, files, [one for one in entries if one.is_folder]
    )


def _topmost_added(old: Mapping[str, _Listing], new: Mapping[str, _Listing]) -> list[str]:
    added = {name for name in new.keys() - old.keys() if not new[name].covers_machine}
    return sorted(name for name in added if os.path.dirname(name) not in added)
