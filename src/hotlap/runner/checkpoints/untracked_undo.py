"""Removes the untracked files of the steps that a resumed job runs again.

Given its old output, an installer or a build may do nothing, and the tests then pass on old code.
"""

import asyncio
import contextlib
import math
import os
import stat
from collections.abc import Collection, Iterable, Iterator

from hotlap.common.files import link_status
from hotlap.runner.checkpoints.untracked_files import StepMark, UntrackedHistory
from hotlap.runner.checkpoints.untracked_names import brief_names
from hotlap.runner.checkpoints.untracked_tree import UntrackedPath, UntrackedTree, in_own_layers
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
        self._tree = UntrackedTree(job) if is_marked else None
        paths = self._tree.everything() if self._tree else []
        self._found = {one: status for one in paths if (status := link_status(one.path))}

    @property
    def _files(self) -> Iterator[UntrackedPath]:
        return (one for one in self._found if not one.is_folder)

    def is_needed_for(self, steps: Collection[str]) -> bool:
        """Whether these may have changed any file. A job without marks is left as it is."""
        if not steps or not (self._found or self._job.folder.is_stacked):
            return False
        return bool(self._obstacle(steps)) or any(map(self._has_changed_files, steps))

    def files_after(self, kept: Collection[str]) -> dict[str, str]:
        """The machine's paths, by their names, of what the steps after these have left."""
        folder, mark = self._job.folder, self._history.following(kept)
        if not folder.is_stacked:
            return {one.name: one.path for one in self._left_after(kept)}
        times = {file: os.lstat(file[1]).st_ctime_ns for file in in_own_layers(folder)}
        start = mark.time if mark else 0
        return dict(file for file, at in times.items() if at >= start and not self._is_in_pause(at))

    def leftovers(self, kept: Collection[str]) -> list[str]:
        """For a message: what the steps after these have left."""
        made = mark.made_folders if (mark := self._history.following(kept)) else []
        empty = (one for one in self._found if one.name in made and _is_empty(one))
        return self._names([*empty, *self._left_after(kept)])

    def shell_files(self, kept: Collection[str], emptied: Iterable[str]) -> list[str]:
        """For a message: those that stay. The folders of the `emptied` checkouts keep none."""
        mark = self._history.following(kept)
        gone = tuple(f"{self._job.folder.workspace / folder}/" for folder in emptied)
        files = (one for one in self._files if self._is_shells_own(one, mark))
        return self._names(
            [one for one in files if not (one.path in self._by_hand or one.path.startswith(gone))]
        )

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

    async def remove(self, steps: Collection[str], kept: Collection[str]) -> None:
        """Undoes all the steps after the `kept` ones, of which these had passed.

        Raises CannotResume if it cannot be done.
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
        unwanted = [
            one
            for one in files
            if not (one.path in self._by_hand or self._is_shells_own(one, mark))
        ]
        root = f"/proc/{await self._job.environment.host.supervisor_pid()}/root"
        await asyncio.to_thread(self._check_removable, unwanted, mark, root)
        self._history.is_half_removed = True
        await asyncio.to_thread(self._remove, unwanted, mark, root)
        self._history.is_half_removed = False
        for one in unwanted:
            del self._found[one]

    def _check_removable(self, files: list[UntrackedPath], mark: StepMark, root: str) -> None:
        """Before the first goes, since a job that cannot be cleared may go on as it is."""
        for folder in self._made_folders(mark):  # virtualenv and Go make theirs read-only.
            if not (mode := self._found[folder].st_mode) & stat.S_IWUSR:
                with contextlib.suppress(OSError):
                    os.chmod(folder.reached_from(root), mode | stat.S_IWUSR)
        for file in files:
            seen, own = link_status(path := file.reached_from(root)), self._found[file]
            if not seen or (seen.st_size, seen.st_mtime_ns) != (own.st_size, own.st_mtime_ns):
                raise CannotResume(f"the job no longer sees its own {file.name}")
            if not os.access(os.path.dirname(path), os.W_OK):
                raise self._cannot_remove(file, "its folder is read-only or another user's")

    def _remove(self, files: list[UntrackedPath], mark: StepMark, root: str) -> None:
        for file in files:
            try:
                os.unlink(file.reached_from(root))
            except OSError as error:
                raise self._cannot_remove(file, error.strerror) from None
        for folder in reversed(self._made_folders(mark)):
            with contextlib.suppress(OSError):  # It has a tracked file.
                os.rmdir(folder.reached_from(root))

    def _cannot_remove(self, file: UntrackedPath, cause: str | None) -> CannotResume:
        assert self._tree
        return CannotResume(f"{self._tree.as_seen(file.name)} cannot be removed ({cause})")

    def _made_folders(self, mark: StepMark) -> list[UntrackedPath]:
        return [one for one in self._found if one.is_folder and mark.is_in_made_folder(one.name)]

    def _left_after(self, kept: Collection[str]) -> list[UntrackedPath]:
        start = mark.time if (mark := self._history.following(kept)) else math.inf
        later = (one for one in self._files if self._time(one) >= start)
        return [one for one in later if not self._is_shells_own(one, mark)]

    def _names(self, chosen: Collection[UntrackedPath]) -> list[str]:
        return brief_names(chosen, self._found, self._tree) if chosen and self._tree else []

    def _is_shells_own(self, one: UntrackedPath, mark: StepMark | None) -> bool:
        """What a shell did in a folder of the steps after the mark counts as theirs."""
        if not self._is_shells(one) or _is_bytecode(one):
            return False
        return not (mark and mark.is_in_made_folder(one.name))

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
        return self._is_in_pause(self._time(one))

    def _is_in_pause(self, time: int) -> bool:
        pauses = (*self._history.pauses, (self._history.ended or math.inf, math.inf))
        return any(start <= time < end for start, end in pauses)


def _is_empty(one: UntrackedPath) -> bool:
    with contextlib.suppress(OSError):
        return not os.listdir(one.path)
    return False


def _is_bytecode(one: UntrackedPath) -> bool:
    """Python writes it by merely running."""
    return "/__pycache__/" in one.name
