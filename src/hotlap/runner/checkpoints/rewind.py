"""Decides how far back a resumed job must go, so that it gives the verdict of a fresh one."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from hotlap.runner.checkpoints.tracked_files import FileHistory


class Rewind(NamedTuple):
    kept: Sequence[str]  # the steps that need not run again
    why: str = ""  # if those are fewer than had passed; "it" is the first of the others


def rewind(
    passed: Sequence[str], history: FileHistory, edited: Collection[str], by_hand: Collection[str]
) -> Rewind:
    """Goes back to the first step that saw an edited file, or wrote one that has to be undone.

    A file can only be undone whole. Those that were changed `by_hand`, in a shell, never are.
    """
    found = _first_to_see(passed, history, set(edited))
    while True:
        undone = written_by_others(history, found.kept) - set(by_hand)
        for count, step in enumerate(found.kept):
            if shared := undone.intersection(history.writes.get(step, ())):
                found = Rewind(passed[:count], f"it wrote {min(shared)}, as a later step did")
                break
        else:
            return found


def written_by_others(history: FileHistory, kept: Collection[str]) -> set[str]:
    return {path for step, paths in history.writes.items() if step not in kept for path in paths}


def _first_to_see(passed: Sequence[str], history: FileHistory, edited: set[str]) -> Rewind:
    parts = {"wrote": history.writes, "read": history.reads, "may have read": history.hidden_reads}
    for count, step in enumerate(passed):
        for verb, part in parts.items():
            if seen := edited.intersection(part.get(step, ())):
                return Rewind(passed[:count], f"it {verb} {min(seen)}, which you have edited")
    return Rewind(passed)
