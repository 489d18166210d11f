"""Decides how far back a resumed job must go, so that it gives the verdict of a fresh one."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from hotlap.runner.checkpoints.tracked_files import SHELL, FileHistory, Sightings
from hotlap.runner.checkpoints.untracked_undo import UntrackedUndo


class Rewind(NamedTuple):
    kept: Sequence[str]  # the steps that need not run again
    why: str = ""  # if those are fewer than had passed; "it" is the first of the others


def first_affected(
    passed: Sequence[str],
    history: FileHistory,
    edited: Collection[str],
    removed: Collection[str],
    outdated: Mapping[str, str],
) -> Rewind:
    """Goes back to the first step that saw an edited file, or that is `outdated`, with why."""
    for count, step in enumerate(passed):
        if why := outdated.get(step) or next(_edits_seen(step, history, set(edited), removed), ""):
            return Rewind(passed[:count], why)
    return Rewind(passed)


def far_enough_to_undo(found: Rewind, history: FileHistory, by_hand: Collection[str]) -> Rewind:
    """Goes further back, until all that the other steps did to the checkout can be undone.

    A file can only be undone whole. Those that were changed `by_hand`, in a shell, never are.
    """
    undone = written_by_others(history, found.kept) - set(by_hand)
    for count, step in enumerate(found.kept):
        if step in history.checkouts and leaves_commits(history, found.kept):
            why = "a later step moved HEAD"
        elif shared := undone.intersection(history.writes.get(step, ())):
            why = f"it wrote {min(shared)}, as a later step did"
        else:
            continue
        return far_enough_to_undo(Rewind(found.kept[:count], why), history, by_hand)
    return found


def far_enough_to_clear(
    found: Rewind, history: FileHistory, by_hand: Collection[str], untracked: UntrackedUndo
) -> Rewind:
    """Goes further back, until the other steps have only added untracked files."""
    found = far_enough_to_undo(found, history, by_hand)
    if found.kept and not untracked.can_return_to(found.kept):
        earlier = Rewind(found.kept[:-1], "files that it had made have changed since")
        return far_enough_to_clear(earlier, history, by_hand, untracked)
    return found


def leaves_commits(history: FileHistory, kept: Collection[str]) -> bool:
    """Whether one of the other steps committed, or went to another commit."""
    return bool(history.moved_head.keys() - {*kept, SHELL})


def written_by_others(history: FileHistory, kept: Collection[str]) -> set[str]:
    return {path for step, paths in history.writes.items() if step not in kept for path in paths}


def _edits_seen(
    step: str, history: FileHistory, edited: set[str], removed: Collection[str]
) -> Iterator[str]:
    if step in history.checkouts:  # It empties the folder.
        if removed:
            yield f"you removed {min(removed)}, and what was made from it may remain"
        if any(os.path.basename(path) in (".gitmodules", "") for path in edited):
            yield "you changed the submodules"
    parts = {"wrote": history.writes, "read": history.reads, "may have read": history.hidden_reads}
    found = {verb: edited.intersection(part.get(step, ())) for verb, part in parts.items()}
    if (sightings := history.sightings.get(step)) is not None:
        saw = {path for path in edited if _would_notice(sightings, path, path in removed)}
        found = {"wrote": found["wrote"], "may have seen": saw}
    for verb, seen in found.items():
        if seen:
            yield f"it {verb} {min(seen)}, which you have edited"


def _would_notice(sightings: Sightings, path: str, is_removed: bool) -> bool:
    """A path that is not among them is new, or lies in a folder that the step did not go into."""
    while path and path not in sightings:
        path = os.path.dirname(path)
    return sightings.get(path, False) or (is_removed and bool(path))  # Its folder may be gone too.
