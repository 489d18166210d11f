"""Applies a patch to the user's working tree, wholly or not at all."""

import re
import tempfile
from pathlib import Path, PurePath
from typing import NamedTuple

from hotlap.common.errors import HotlapError
from hotlap.source.git import GitError, git, null_separated
from hotlap.source.working_tree import WorkingTree

_REMOVAL = re.compile(rb".*\ndeleted file mode ")


class Applied(NamedTuple):
    """The first two are empty if the files already were as the patch would leave them."""

    changed: list[str]
    removed: list[str]
    spared: list[str]  # The patch removes them, but git could not bring them back.


def apply_patch(root: Path, patch: bytes) -> Applied:
    """For a patch that git has made, without renames."""
    counts = null_separated(_apply(root, patch, "--numstat", "-z"))
    names = [entry.split("\t", 2)[2] for entry in counts]
    parts = list(zip(names, re.split(rb"(?m)^(?=diff --git )", patch)[1:], strict=True))
    # A file that becomes a link is first removed and then added.
    removed = {name for name, last in dict(parts).items() if _REMOVAL.match(last)}
    spared = _uncommitted(WorkingTree.find(root), removed)
    wanted = b"".join(part for name, part in parts if name not in spared)
    if not wanted or not _apply_once(root, wanted):
        return Applied([], [], sorted(spared))
    return Applied(sorted(set(names) - removed), sorted(removed - spared), sorted(spared))


def _uncommitted(tree: WorkingTree, names: set[str]) -> set[str]:
    """Git's status names a submodule in place of its files."""
    present = {name for name in names if (tree.root / name).exists()}
    if not present or tree.git_dir is None:
        return present
    dirty = {PurePath(name) for name in (*tree.status.changed, *tree.status.untracked)}
    return {name for name in present if dirty & {PurePath(name), *PurePath(name).parents}}


def _apply_once(root: Path, patch: bytes) -> bool:
    """False if it had been applied before."""
    try:
        _apply(root, patch)
    except GitError as error:
        try:
            _apply(root, patch, "--reverse", "--check")
        except GitError:
            problem = "the job's changes do not fit your files as they are now"
            fix = "nothing was changed; `hotlap rerun --from-step` makes them anew"
            raise HotlapError(f"{problem}, so {fix}\n{error.cause}") from None
        return False
    return True


def _apply(root: Path, patch: bytes, *options: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".patch") as file:
        file.write(patch)
        file.flush()
        return git(root, "apply", "--whitespace=nowarn", *options, file.name)
