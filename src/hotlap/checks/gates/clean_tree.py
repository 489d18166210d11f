"""Finds what a build or its tests left changed in the repository."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.source.git import GitError, git, null_separated

_STATES = {"?": "untracked", "U": "unmerged", "D": "deleted", "A": "added"}


class DirtyFile(Struct, frozen=True):
    path: str  # from the repository's root
    state: str


def find_dirty_files(folder: Path, ignored: Sequence[str]) -> list[DirtyFile]:
    """In the whole repository. `ignored` are git's pathspecs, from its root."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all")
    left_out = [f":(top,exclude){pattern.removeprefix('./')}" for pattern in ignored if pattern]
    try:
        listed = git(folder, "status", *options, "--ignore-submodules=none", "--", ":/", *left_out)
    except GitError as error:
        if "not a git repository" not in error.cause:
            raise
        fix = "run this in a checkout, as actions/checkout makes"
        raise HotlapError(f"{folder} is not in a git repository; {fix}") from None
    return [_dirty_file(entry) for entry in null_separated(listed)]


def _dirty_file(entry: str) -> DirtyFile:
    state = next((word for code, word in _STATES.items() if code in entry[:2]), "modified")
    return DirtyFile(os.fsencode(entry[3:]).decode(errors="backslashreplace"), state)
