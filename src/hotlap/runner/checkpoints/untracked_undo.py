"""Removes the untracked files of the steps that a resumed job runs again.

Given its old output, an installer or a build may do nothing, and the tests then pass on old code.
"""

import asyncio
import contextlib
import math
import os
import re
from collections.abc import Collection, Iterable

from hotlap.common.files import link_status
from hotlap.runner.checkpoints.own_packages import is_own_package
from hotlap.runner.checkpoints.untracked_files import StepMark, UntrackedHistory
from hotlap.runner.checkpoints.untracked_tree import UntrackedPath, UntrackedTree
from hotlap.runner.environment import CannotResume
from hotlap.runner.steps.running_job import RunningJob

# What Python and its test tools write by merely running, which is not worth a warning.
_BY_PRODUCT = re.compile(
    r"/(__pycache__|\.\w*cache|\.coverage[^/]*|\.hypothesis|htmlcov|pytest-of-[^/]*)(/|$)"
    r"|\.(xml|log)$|^/dev/"
)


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
        self._files = [one for one in self._found if not one.is_folder]

    def is_needed_for(self, steps: Collection[str]) -> bool:
        """Whether these may have changed any file. A job without marks is left as it is."""
        if not steps or not (self._found or self._job.folder.is_stacked):
            return False
        return bool(self._obstacle(steps)) or any(map(self._has_changed_files, steps))

    def has_own_package(self, kept: Collection[str]) -> bool:
        """Whether the steps after these may have built or installed a package from the source."""
        folder = self._job.folder
        if folder.is_stacked:  # Its own layers hold those steps, and any others that none kept.
            top = folder.own_layers
            files = [(f"/{one.relative_to(top)}", str(one)) for one in top.rglob("*")]
        else:
            files = [(one.name, one.path) for one in self._left_after(kept)]
        return any(is_own_package(*one, folder.seen.work) for one in files)

    def leftovers(self, kept: Collection[str]) -> list[str]:
        """What the steps after these have left, for a message."""
        made = mark.made_folders if (mark := self._history.following(kept)) else []
        folders = (one for one in self._found if one.is_folder and one.name in made)
        return self._summarise([*folders, *self._left_after(kept)])

    def shell_files(self) -> list[str]:
        """For a message."""
        own = (one for one in self._files if one.path not in self._by_hand)
        return self._summarise(list(filter(self._is_shells, own)))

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
        unwanted = [one for one in files if not self._is_spared(one, mark)]
        root = f"/proc/{await self._job.environment.host.supervisor_pid()}/root"
        self._history.is_half_removed = True
        await asyncio.to_thread(self._remove, unwanted, mark, root)
        self._history.is_half_removed = False
        self._files = list(set(self._files).difference(unwanted))

    def _left_after(self, kept: Collection[str]) -> list[UntrackedPath]:
        start = mark.time if (mark := self._history.following(kept)) else math.inf
        return [one for one in self._files if self._time(one) >= start and not self._is_shells(one)]

    def _summarise(self, paths: Collection[UntrackedPath]) -> list[str]:
        names = {one.name for one in paths if not _BY_PRODUCT.search(one.name)}
        if not (names and self._tree):
            return []
        others = {one.name for one in self._files if not _BY_PRODUCT.search(one.name)} - names
        on_machine = (f"{one.name}/" for one in self._found if one.original)
        return self._tree.summarise(names, [*others, *on_machine])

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
                assert self._tree
                why = f"{self._tree.shown(file.name)} cannot be removed ({error.strerror})"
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


def _is_bytecode(one: UntrackedPath) -> bool:
    """Python writes it by merely running."""
    return "/__pycache__/" in one.name
