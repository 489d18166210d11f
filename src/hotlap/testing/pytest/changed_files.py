"""Finds the files that the change under test touches, without the network or any write to git."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.common.text import read_json_object
from hotlap.source.git import git, null_separated
from hotlap.source.working_tree import WorkingTree


def changed_files(env: Mapping[str, str]) -> set[Path]:
    """Since the base of the CI event, or of the branch. They only set an order, so none may do."""
    with contextlib.suppress(HotlapError):
        tree = WorkingTree.find(Path.cwd())
        if tree.git_dir:
            return {tree.root / name for name in _names(tree, _base_of_event(env))}
    return set()


def _base_of_event(env: Mapping[str, str]) -> str:
    if not env.get("GITHUB_EVENT_PATH"):
        return ""
    match read_json_object(Path(env["GITHUB_EVENT_PATH"])):
        case {"pull_request": {"base": {"sha": str(sha)}}} | {"before": str(sha)} if sha.strip("0"):
            return sha if sha.isalnum() else ""
        case {"repository": {"default_branch": str(branch)}}:
            return f"refs/remotes/origin/{branch}"
    return ""


def _names(tree: WorkingTree, base: str) -> list[str]:
    if base and not tree.git("rev-parse", "-q", "--verify", f"{base}^0", check=False):
        return _since_absent(tree, base)
    fork = tree.merge_base(base or tree.tip_of(tree.default_branch))
    return tree.changed_since(fork or base or "HEAD")


def _since_absent(tree: WorkingTree, base: str) -> list[str]:
    """A shallow checkout lacks the base. In a job of Hotlap's, its origin is on this machine."""
    origin = tree.git("ls-remote", "--get-url", "origin")
    if not origin.startswith(("/", "file://")):
        return []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        git(scratch, "init", "-q", "--bare", "--template=")
        wanted = base.replace("refs/remotes/origin/", "refs/heads/")
        git(scratch, "fetch", "-q", "--depth=1", "--filter=blob:none", "--", origin, wanted)
        (scratch / "objects/info/alternates").write_text(f"{tree.common_dir}/objects\n")
        trees = ("FETCH_HEAD", tree.git("rev-parse", "HEAD^{tree}"))
        return null_separated(git(scratch, "diff-tree", "-r", "-z", "--name-only", *trees))
