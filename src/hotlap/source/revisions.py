"""Finds the commit that a revision names, and fetches it if the checkout lacks it."""

import re
import shlex
from collections.abc import Callable

from hotlap.common.errors import HotlapError
from hotlap.source.git import GitError, git_with_remote
from hotlap.source.working_tree import WorkingTree


def fetched_commit(tree: WorkingTree, revision: str, tell: Callable[[str], None]) -> str:
    """A CI job's checkout has one commit, and neither its parents nor the other branches."""
    if not tree.common_dir:
        raise HotlapError(f"{tree.root} is not a git repository")
    if commit := _commit(tree, revision) or _commit(tree, f"{tree.remote}/{revision}"):
        return commit
    parts = re.fullmatch(r"(\w[^~^:*\s]*)((?:[~^]\d{0,6})*)", revision)
    if tree.remote and parts:
        name, steps = parts.groups()
        tell(f'fetching "{revision}" from {tree.remote}')
        depth = 1 + sum(int(count or 1) for count in re.findall(r"[~^](\d*)", steps))
        _fetch(tree, _commit(tree, name) or name.removeprefix(f"{tree.remote}/"), depth)
        commit = _commit(tree, f"FETCH_HEAD{steps}")
    if not commit:
        raise HotlapError(f'"{revision}" is no commit of {tree.root}; check the name')
    return commit


def _commit(tree: WorkingTree, revision: str) -> str:
    asked = ("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    return tree.git(*asked, check=False)


def _fetch(tree: WorkingTree, name: str, depth: int) -> None:
    """With the checkout's own credentials. A whole clone stays whole."""
    is_shallow = tree.git("rev-parse", "--is-shallow-repository") == "true"
    fetch = ["fetch", "--no-tags", *([f"--depth={depth}"] if is_shallow else []), tree.remote, name]
    try:
        git_with_remote(tree.root, *fetch)
    except GitError as error:
        cause = error.cause.partition("\n")[0].removeprefix("fatal: ")
        fix = f"check the name, run `git {shlex.join(fetch)}`, or check out with `fetch-depth: 0`"
        raise HotlapError(f'"{name}" is not here and cannot be fetched ({cause}); {fix}') from None
