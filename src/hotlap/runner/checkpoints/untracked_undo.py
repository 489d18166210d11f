"""Removes the untracked files of the steps that a resumed job runs again.

Given its old output, an installer or a build may do nothing, and the tests then pass on old code.
"""

import asyncio
import contextlib
import math
import os
from collections.abc import Collection, Iterable

from hotlap.common.files import link_status
from hotlap.runner.checkpoints.untracked_files import StepMark, UntrackedHistory
from hotlap.runner.checkpoints.untracked_tree import UntrackedPath, UntrackedTree
from hotlap.runner.environment import CannotResume
from hotlap.runner.steps.running_job import RunningJob


class UntrackedUndo:
    """For a job whose folder has just been restored. Steps go by their earlier ids."""

    def __init__(self, job: RunningJob, history: UntrackedHistory, by_hand: Iterable[str]) -> None:
        """`by_hand` are the files that a shell has changed or added in git. They stay."""
        self._job = job
        self._history = history
        self._by_hand = {f"{job.folder.workspace}/{path}" for path in by_hand}
        is_marked = history.marks and not job.folder.is_stacked
        paths = UntrackedTree(job).everything() if is_marked else []
        self._found = {one: status for one in paths if (status := link_status(one.path))}
        self._files = [one for one in self._found if not one.is_folder]

    def is_needed_for(self, steps: Collection[str]) -> bool:
        """Whether these may have changed any file. A job without marks is left as it is."""
        if not steps or not (self._found or self._job.folder.is_stacked):
            return False
        return bool(self._obstacle(steps)) or any(map(self._has_changed_files, steps))

    def can_return_to(self, kept: Collection[str]) -> bool:
        """Whether the steps after these left alone all that was there before them."""
        if (mark := self._history.following(kept)) is None or self._obstacle(()):
            return True  # To go further back would not help.
        older = sum(not one.original and self._time(one) < mark.time for one in self._files)
        return older == mark.count and not mark.removed_folders and not mark.has_background

    def may_keep(self, file_name: str, kept: Collection[str]) -> bool:
        """Whether these steps may have left a file of that name."""
        end = mark.time if (mark := self._history.following(kept)) else math.inf
        names = (os.path.basename(one.name) for one in self._files if self._time(one) < end)
        return not self._found or file_name in names

    async def remove(self, steps: Collection[str], kept: Collection[str]) -> list[str]:
        """Undoes all the steps after the `kept` ones, of which these had passed.

        Gives a shell's files that stay. Raises CannotResume if it cannot be done.
        """
        if obstacle := self._obstacle(steps):
            raise CannotResume(obstacle)
        mark = self._history.following(kept)
        assert mark
        changed = [one for one in self._found if self._time(one) >= mark.time]
        for one in changed:
            if one.hides_original and not (self._is_shells(one) or _is_bytecode(one)):
                raise CannotResume(f"they changed the machine's {one.name}")
        files = [one for one in changed if not (one.is_folder or one.original)]
        spared = {one for one in files if self._is_spared(one, mark)}
        unwanted = [one for one in files if one not in spared]
        root = f"/proc/{await self._job.environment.host.supervisor_pid()}/root"
        self._history.is_half_removed = True
        await asyncio.to_thread(self._remove, unwanted, mark, root)
        self._history.is_half_removed = False
        return sorted(self._shown(one) for one in spared if one.path not in self._by_hand)

    def _remove(self, files: list[UntrackedPath], mark: StepMark, sandbox_root: str) -> None:
        def reached(one: UntrackedPath) -> str:  # An overlay must not be changed from beneath.
            return sandbox_root + one.name if os.path.isabs(one.name) else one.path

        for file in files:
            seen, own = link_status(reached(file)), self._found[file]
            if not seen or (seen.st_size, seen.st_mtime_ns) != (own.st_size, own.st_mtime_ns):
                raise CannotResume(f"the job no longer sees its own {file.name}")
            try:
                os.unlink(reached(file))
            except OSError as error:
                why = f"{self._shown(file)} cannot be removed ({error.strerror})"
                raise CannotResume(why) from None
        for folder in reversed(self._found):
            if folder.is_folder and mark.is_in_made_folder(folder.name):
                with contextlib.suppress(OSError):  # It has a tracked file.
                    os.rmdir(reached(folder))

    def _is_spared(self, one: UntrackedPath, mark: StepMark) -> bool:
        return one.path in self._by_hand or (
            self._is_shells(one) and not (_is_bytecode(one) or mark.is_in_made_folder(one.name))
        )

    def _obstacle(self, steps: Collection[str]) -> str:
        if self._job.folder.is_stacked:
            return "their files are in layers"
        if any(step not in self._history.marks for step in steps):
            return "files are followed only from the checkout on"
        return self._history.obstacle

    def _has_changed_files(self, step: str) -> bool:
        mark, later = self._history.marks[step], self._history.following([step])
        if mark.made_folders or mark.removed_folders or (later and later.count != mark.count):
            return True
        end = later.time if later else math.inf
        changed = (one for one in self._found if mark.time <= self._time(one) < end)
        own = (one for one in changed if not one.is_folder or one.hides_original)
        return not all(map(self._is_shells, own))

    def _time(self, one: UntrackedPath) -> int:
        return self._found[one].st_ctime_ns

    def _is_shells(self, one: UntrackedPath) -> bool:
        pauses = (*self._history.pauses, (self._history.ended, math.inf))
        return any(start <= self._time(one) < end for start, end in pauses)

    def _shown(self, one: UntrackedPath) -> str:
        workspace = f"{self._job.folder.workspace}/"
        return one.path.removeprefix(workspace) if one.path.startswith(workspace) else one.name


def _is_bytecode(one: UntrackedPath) -> bool:
    """Python writes it by merely running."""
    return "/__pycache__/" in one.name
