"""Fetches a real pull request: its payload, and its merge commit as a working tree."""

from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.github.rest import FixedToken, GitHubError, RestClient
from hotlap.github.urls import api_url
from hotlap.source.git import GitError, git, git_with_remote
from hotlap.source.payloads import Payload, is_from_fork, text_at
from hotlap.source.working_tree import WorkingTree

_ONLY_OBJECTS = ("--quiet", "--no-tags", "--no-auto-gc", "--no-recurse-submodules", "--refmap=")


def fetch_payload(tree: WorkingTree, number: int, token: str) -> Payload:
    url = f"{api_url(tree.server_url)}/repos/{tree.name}/pulls/{number}"
    try:
        pull = RestClient(api_url(tree.server_url), FixedToken(token), patience=0).get(url)
    except GitHubError as error:
        if error.status not in (401, 403, 404):
            raise
        fix = "check the number, and for a private repository set GH_TOKEN"
        raise HotlapError(f"{error}; {fix}") from None
    if not all(text_at(pull, end, "sha") for end in ("base", "head")):
        raise HotlapError(f"{url} did not answer with a pull request")
    repository, sender = pull["base"]["repo"], pull["user"]
    return {"number": number, "pull_request": pull, "repository": repository, "sender": sender}


def check_out_merge(tree: WorkingTree, payload: Payload, folder: Path) -> WorkingTree:
    """As a linked worktree that the user's repository is not told of. That gains only objects."""
    if tree.common_dir is None or not tree.remote:
        raise HotlapError(f"--pr needs a clone, and {tree.root} has no remote")
    root, git_dir, pull = folder / tree.root.name, folder / ".worktree", payload["pull_request"]
    merge = f"refs/pull/{payload['number']}/merge"
    for made in (root, git_dir):
        made.mkdir()
    (root / ".git").write_bytes(b"gitdir: " + bytes(git_dir))
    (git_dir / "commondir").write_bytes(bytes(tree.common_dir))
    (git_dir / "HEAD").write_text("ref: refs/heads/unborn/pull-request\n")
    try:
        git_with_remote(root, "fetch", *_ONLY_OBJECTS, tree.remote, merge)
    except GitError as error:
        why = "GitHub keeps it only for an open pull request without conflicts"
        raise HotlapError(f"cannot fetch {merge}; {why}\n{error.cause}") from None
    sha, base, head = git(root, "rev-parse", "FETCH_HEAD", "FETCH_HEAD^1", "FETCH_HEAD^2").split()
    if head != pull["head"]["sha"]:
        why = "it has conflicts, or has just been pushed to"
        raise HotlapError(f"{merge} is not of the pull request's latest commit; {why}")
    (git_dir / "HEAD").write_text(f"{sha}\n")
    whole = ("-c", "core.sparseCheckout=false", "-c", "core.hooksPath=/dev/null")
    git(root, *whole, "read-tree", "--reset", "-u", "HEAD", env={"GIT_LFS_SKIP_SMUDGE": "1"})
    merged, tracked = WorkingTree(root, git_dir, tree.common_dir), f"refs/remotes/{tree.remote}"
    merged.refs[merge.replace("/merge", "/head")] = head
    merged.refs[f"{tracked}/{pull['base']['ref']}"] = base
    if not is_from_fork(payload):
        merged.refs[f"{tracked}/{pull['head']['ref']}"] = head
    return merged
