"""Makes the payload that GitHub would send for an event, from the git state."""

from collections.abc import Callable
from typing import Any

from hotlap.source.change import NO_COMMIT, PULL_REQUEST_EVENTS, CodeChange, short_name

Payload = dict[str, Any]

# No pull request exists yet, and GitHub gives its numbers out.
PULL_REQUEST_NUMBER = 1


def api_url(server_url: str) -> str:
    on_github = server_url == "https://github.com"
    return "https://api.github.com" if on_github else f"{server_url}/api/v3"


def make_payload(change: CodeChange) -> Payload:
    build = _pull_request if change.event in PULL_REQUEST_EVENTS else _BUILDERS.get(change.event)
    common = {"repository": _repository(change), "sender": _user(change, change.actor)}
    return (build(change) if build else {}) | common


def overlay(made: Any, given: Any) -> Any:
    """The user's payload, with what it leaves out filled in."""
    if isinstance(made, dict) and isinstance(given, dict):
        return made | {key: overlay(made.get(key), value) for key, value in given.items()}
    return given


def _user(change: CodeChange, login: str) -> Payload:
    return {
        "login": login,
        "id": 0,
        "type": "User",
        "html_url": f"{change.tree.server_url}/{login}",
    }


def _repository(change: CodeChange) -> Payload:
    tree = change.tree
    owner, name = tree.name.split("/")
    return {
        "id": 0,
        "name": name,
        "full_name": tree.name,
        "owner": _user(change, owner) | {"name": owner},
        "private": False,
        "visibility": "public",
        "fork": False,
        "default_branch": tree.default_branch,
        "url": f"{api_url(tree.server_url)}/repos/{tree.name}",
        "html_url": f"{tree.server_url}/{tree.name}",
        "clone_url": f"{tree.server_url}/{tree.name}.git",
        "ssh_url": f"git@{tree.server_url.partition('://')[2]}:{tree.name}.git",
    }


def _head_commit(change: CodeChange) -> Payload | None:
    return change.commits[-1] if change.commits else None


def _push(change: CodeChange) -> Payload:
    tree, is_branch = change.tree, change.ref.startswith("refs/heads/")
    tracked = f"refs/remotes/{tree.remote}/{short_name(change.ref)}"
    before = (is_branch and tree.refs.get(tracked)) or NO_COMMIT
    return {
        "ref": change.ref,
        "before": before,
        "after": change.sha,
        "created": before == NO_COMMIT,
        "deleted": False,
        "forced": before not in (NO_COMMIT, change.merge_base)
        and tree.merge_base(before) != before,
        "base_ref": None,
        "compare": f"{tree.server_url}/{tree.name}/compare/{before[:12]}...{change.sha[:12]}",
        "commits": change.commits if is_branch and change.merge_base != change.sha else [],
        "head_commit": _head_commit(change),
        "pusher": {"name": change.actor, "email": tree.config.get("user.email")},
    }


def _base_sha(change: CodeChange) -> str:
    return change.base_tip or change.tree.status.head or change.sha


def _pull_request(change: CodeChange) -> Payload:
    tree, number = change.tree, PULL_REQUEST_NUMBER
    owner = tree.name.split("/")[0]
    title, _, body = (change.commits[0]["message"] if change.commits else "").partition("\n")

    def side(branch: str, sha: str) -> Payload:
        ends = {"user": _user(change, owner), "repo": _repository(change)}
        return {"label": f"{owner}:{branch}", "ref": branch, "sha": sha, **ends}

    pull_request: Payload = {
        "number": number,
        "url": f"{api_url(tree.server_url)}/repos/{tree.name}/pulls/{number}",
        "html_url": f"{tree.server_url}/{tree.name}/pull/{number}",
        "state": "open",
        "title": title,
        "body": body.strip() or None,
        "user": _user(change, change.actor),
        "author_association": "MEMBER",
        "draft": False,
        "merged": False,
        "merge_commit_sha": change.sha,
        "labels": [],
        "assignees": [],
        "requested_reviewers": [],
        "head": side(short_name(change.ref), change.sha),
        "base": side(change.base_branch, _base_sha(change)),
        "commits": len(change.commits),
        "changed_files": len(change.files),
    }
    return {"number": number, "pull_request": pull_request}


def _merge_group(change: CodeChange) -> Payload:
    base, base_sha = change.base_branch, _base_sha(change)
    group = {
        "head_sha": change.sha,
        "head_ref": f"refs/heads/gh-readonly-queue/{base}/pr-{PULL_REQUEST_NUMBER}-{base_sha}",
        "base_sha": base_sha,
        "base_ref": f"refs/heads/{base}",
        "head_commit": _head_commit(change),
    }
    return {"merge_group": group}


_BUILDERS: dict[str, Callable[[CodeChange], Payload]] = {
    "push": _push,
    "merge_group": _merge_group,
    "workflow_dispatch": lambda change: {"ref": change.ref},
    "workflow_call": lambda change: {"ref": change.ref},
    "release": lambda change: {"release": {"tag_name": short_name(change.ref), "draft": False}},
}
