"""Removes the untracked files of the steps that a resumed job runs again.

Given its old output, an installer or a build may do nothing, and the tests then pass on old code.
"""

import bisect
import contextlib
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from hotlap.common.files import link_status
from hotlap.runner.checkpoints.untracked_files import (
    StepMark,
    UntrackedHistory,
    UntrackedPath,
    UntrackedTree,
    new_file_time,
)
from hotlap.runner.steps.running_job import RunningJob


class RestoredFiles:
    """The untracked files of a job that has just been restored. Steps go by their earlier ids."""

    def __init__(self, job: RunningJob, history: UntrackedHistory, by_hand: Iterable[str]) -> None:
        """`by_hand` are the files that a shell has changed or added in git. They stay."""
        self._by_hand = {f"{job.folder.workspace}/{path}" for path in by_hand}
        self.history = history = UntrackedHistory() if job.folder.is_stacked else history
        entries = UntrackedTree(job).entries() if history.marks else []
        self._folders = [one for one in entries if one.is_folder]
        files = ((one, link_status(one.path)) for one in entries if not one.is_folder)
        self._changed = {one: status.st_ctime_ns for one, status in files if status}
        self._times = sorted(at for one, at in self._changed.items() if not one.covers_machine)
        if history.marks:
            history.pauses.append((history.ended, new_file_time(job.folder.slot)))

    def are_left_by(self, steps: Collection[str]) -> bool:
        """Whether those steps changed any file, as far as the marks tell."""
        marks = self.history.marks
        for step in filter(marks.__contains__, steps):
            own, later = marks[step], self.history.after([step])
            end = later[0].time if later else math.inf
            if own.made_folders or own.removed_folders or (later and later[0].count != own.count):
                return True
            if any(own.time <= self._changed[one] < end for one in self._since(own.time)):
                return True
        return False

    def has_lost_files(self, kept: Sequence[str]) -> bool:
        """Whether the steps after these changed or removed any that were there before them."""
        later = self.history.after(kept)
        removed = (name for mark in later for name in mark.removed_folders)
        if not all(map(_is_new_folder(later), removed)):
            return True
        return bool(later) and bisect.bisect_left(self._times, later[0].time) != later[0].count

    def obstacle(self, kept: Sequence[str]) -> str:
        """A file of the machine's that the steps after these changed. It cannot be put back."""
        changed = (one.name for one in self._after(kept) if one.covers_machine)
        return next((name for name in changed if "/__pycache__/" not in name), "")

    def remove(self, kept: Sequence[str], sandbox_root: str) -> None:
        """Those of the steps after these. Raises OSError for one that will not go."""
        is_new = _is_new_folder(self.history.after(kept))

        def reached(one: UntrackedPath) -> str:  # An overlay must not be changed from beneath.
            return sandbox_root + one.name if os.path.isabs(one.name) else one.path

        for file in (one for one in self._after(kept) if not one.covers_machine):
            os.unlink(reached(file))
        for folder in (one for one in reversed(self._folders) if is_new(one.name)):
            with contextlib.suppress(OSError):  # It has a tracked file, or a shell's.
                os.rmdir(reached(folder))

    def may_have(self, kept: Sequence[str], file_name: str) -> bool:
        """Whether these steps may have left a file of that name."""
        own = self._changed.keys() - set(self._after(kept))
        return not self.history.marks or any(os.path.basename(one.name) == file_name for one in own)

    def _after(self, kept: Sequence[str]) -> Iterator[UntrackedPath]:
        for mark in self.history.after(kept)[:1]:
            yield from self._since(mark.time)

    def _since(self, time: int) -> Iterator[UntrackedPath]:
        for one, changed in self._changed.items():
            is_in_pause = any(start <= changed < end for start, end in self.history.pauses)
            if changed >= time and not is_in_pause and one.path not in self._by_hand:
                yield one


def _is_new_folder(marks: Iterable[StepMark]) -> Callable[[str], bool]:
    tops = tuple(f"{name}/" for mark in marks for name in mark.made_folders)
    return lambda name: f"{name}/".startswith(tops)
