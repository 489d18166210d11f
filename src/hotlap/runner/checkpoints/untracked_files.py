"""Marks how a job's untracked files stood before each step, so that a resume can go back there.

A mark is a time and a count. Files that changed after that time are the work of later steps. If the
others still make up the count, those steps only added files, and removing these undoes them.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Collection, Mapping
from typing import NamedTuple

from msgspec import Struct, structs

from hotlap.common.files import link_status, new_file_time
from hotlap.runner.checkpoints.tracked_files import own_clones, status_in
from hotlap.runner.checkpoints.untracked_tree import UntrackedPath, UntrackedTree
from hotlap.runner.steps.running_job import RunningJob
from hotlap.workflow.model import Use


class StepMark(Struct, frozen=True):
    time: int  # in nanoseconds, by the file system's clock
    count: int
    has_background: bool = False  # whether an earlier step was still running
    # From then until the next mark. Only the topmost are named.
    made_folders: list[str] = []
    removed_folders: list[str] = []

    def is_in_made_folder(self, name: str) -> bool:
        return any(f"{name}/".startswith(f"{one}/") for one in self.made_folders)

    def joined(self, later: "StepMark") -> "StepMark":
        """As if their steps had been one."""
        removed = (name for name in later.removed_folders if not self.is_in_made_folder(name))
        return structs.replace(
            self,
            made_folders=[*self.made_folders, *later.made_folders],
            removed_folders=[*self.removed_folders, *removed],
        )


class UntrackedHistory(Struct):
    marks: dict[str, StepMark] = {}  # by the ids of steps, in their order
    pauses: list[tuple[int, int]] = []  # when no step ran, so that any change is a shell's
    ended: int = 0  # the time of the last look
    obstacle: str = ""  # why the marks do not tell which step changed a file
    is_half_removed: bool = False  # A resume was cut off while it removed files.

    def following(self, kept: Collection[str]) -> StepMark | None:
        """One for all the steps after these."""
        ends = (count for count, step in enumerate(self.marks, 1) if step in kept)
        joined = None
        for mark in list(self.marks.values())[max(ends, default=0) :]:
            joined = joined.joined(mark) if joined else mark
        return joined

    def carried_over(self, kept: Mapping[str, str], next_step: str) -> "UntrackedHistory":
        """With the steps' present ids. What the others have left counts for the next step."""
        marks = {kept[step]: mark for step, mark in self.marks.items() if step in kept}
        if next_step and (mark := self.following(kept)):
            marks[next_step] = mark
        return structs.replace(self, marks=marks)


class _Listing(NamedTuple):
    folder: UntrackedPath
    inode: int
    changed: int
    files: int
    folders: list[UntrackedPath]


class UntrackedFiles:
    """Only a job with a checkout is marked, as no edit of a file takes another back."""

    def __init__(self, job: RunningJob, earlier: UntrackedHistory | None) -> None:
        self.history = earlier or UntrackedHistory()
        self._job = job
        uses = (step.work for step in job.spec.job.steps if isinstance(step.work, Use))
        self._has_checkout = any(one.action.name == "actions/checkout" for one in uses)
        self._status_of = status_in(job.folder.workspace)
        self._tree: UntrackedTree | None = None
        self._clones: list[str] = []  # those whose files it leaves out
        self._listings: dict[str, _Listing] = {}
        self._step = ""

    async def mark(self, step: str = "", *, has_background: bool = False) -> None:
        """Before that step, or after the last. In a warm job's layers, nothing is counted."""
        job = self._job
        if job.run.keep and (self._has_checkout or self._has_clone()):
            await asyncio.to_thread(self._mark, step, has_background)

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """For a shell between two steps."""
        start = await asyncio.to_thread(new_file_time, self._job.folder.slot)
        yield
        end = await asyncio.to_thread(new_file_time, self._job.folder.slot)
        self.history.pauses.append((start, end))

    def _has_clone(self) -> bool:
        """One that a script made. In a warm job, to look would count as that step's access."""
        return not self._job.folder.is_stacked and bool(own_clones(self._job, self._status_of))

    def _mark(self, step: str, has_background: bool) -> None:
        history, before = self.history, self._listings
        self._listings = {} if self._job.folder.is_stacked else self._list()
        now = new_file_time(self._job.folder.slot)
        if mark := history.marks.get(self._step):
            mark.made_folders.extend(_topmost_added(before, self._listings))
            mark.removed_folders.extend(_topmost_added(self._listings, before))
        elif history.ended:  # The job has been resumed.
            history.pauses.append((history.ended, now))
        if self._job.has_container and os.geteuid():
            history.obstacle = "root's files in a kept job become yours, and so all look new"
        history.ended, self._step = now, step
        if step:
            count = sum(one.files for one in self._listings.values())
            history.marks.setdefault(step, StepMark(now, count, has_background))

    def _list(self) -> dict[str, _Listing]:
        """By the folders' names. Only those whose entries have changed are read again."""
        known = self._listings
        clones = [*self._job.checkouts, *own_clones(self._job, self._status_of)]
        if self._tree is None or self._clones != clones:
            known, self._clones, self._tree = {}, clones, UntrackedTree(self._job)
        listings, folders = {}, list(self._tree.tops)
        for folder in folders:
            if status := link_status(folder.path):
                listing, now = known.get(folder.name), (status.st_ino, status.st_ctime_ns)
                if listing is None or (listing.inode, listing.changed) != now:
                    found = list(self._tree.inside(folder))
                    files = sum(not (one.is_folder or one.original) for one in found)
                    listing = _Listing(folder, *now, files, [one for one in found if one.is_folder])
                listings[folder.name] = listing
                folders += listing.folders
        return listings


def _topmost_added(old: Mapping[str, _Listing], new: Mapping[str, _Listing]) -> list[str]:
    own = ((name, one.inode) for name, one in new.items() if not one.folder.original)
    added = {name for name, inode in own if name not in old or old[name].inode != inode}
    return sorted(name for name in added if os.path.dirname(name) not in added)
