"""Decides how far back a resumed job must go, so that it gives the verdict of a fresh one."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hotlap.runner.checkpoints.tracked_files import FileHistory, Sightings


class Rewind(NamedTuple):
    kept: Sequence[str]  # the steps that need not run again
    why: str = ""  # if those are fewer than had passed; "it" is the first of the others


def rewind(
    passed: Sequence[str],
    history: FileHistory,
    edited: Collection[str],
    by_hand: Collection[str],
    removed: Collection[str] = (),
) -> Rewind:
    """Goes back to the first step that saw an edited file, or wrote one that has to be undone.

    A file can only be undone whole. Those that were changed `by_hand`, in a shell, never are.
    """
    found = _first_to_see(passed, history, set(edited), removed)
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


def _first_to_see(
    passed: Sequence[str], history: FileHistory, edited: set[str], removed: Collection[str]
) -> Rewind:
    parts = {"wrote": history.writes, "read": history.reads, "may have read": history.hidden_reads}
    for count, step in enumerate(passed):
        found = {verb: edited.intersection(part.get(step, ())) for verb, part in parts.items()}
        if (sightings := history.sightings.get(step)) is not None:
            saw = {path for path in edited if _would_notice(sightings, path, path in removed)}
            found = {"wrote": found["wrote"], "may have seen": saw}
        for verb, seen in found.items():
            if seen:
                return Rewind(passed[:count], f"it {verb} {min(seen)}, which you have edited")
    return Rewind(passed)


def _would_notice(sightings: Sightings, path: str, is_removed: bool) -> bool:
    """A path that is not among them is new, or lies in a folder that the step did not go into."""
    if path in sightings:
        return sightings[path] or is_removed
    while path and path not in sightings:
        path = os.path.dirname(path)
    return sightings.get(path, False)
