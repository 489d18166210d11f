"""Reads a commit's recent ancestors, by which the histories of tests and benchmarks are ordered."""

import re
from pathlib import Path
from typing import NamedTuple

from hotlap.source.git import git

_MOST = 1000


class Ancestor(NamedTuple):
    committed: float
    parents: list[str]


def ancestors_of(repository: Path, sha: str) -> dict[str, Ancestor]:
    """With the commit itself. Empty if the repository lacks it."""
    if not re.fullmatch("[0-9a-f]{40,64}", sha):
        return {}
    options = ("--timestamp", "--parents", f"--max-count={_MOST}")
    lines = git(repository, "rev-list", *options, sha, "--", check=False).splitlines()
    return {own: Ancestor(float(time), parents) for time, own, *parents in map(str.split, lines)}
