"""Makes the payload that GitHub would send for an event, and the `github` context from one."""

from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from hotlap.common.errors import HotlapError
from hotlap.common.masking import each_text
from hotlap.expressions import Scope, to_text
from hotlap.source.change import NO_COMMIT, PULL_REQUEST_EVENTS, CodeChange, qualified, short_name
from hotlap.workflow.filters import Occurrence
from hotlap.workflow.model import Workflow
from hotlap.workflow.templates import render_text

Payload = dict[str, Any]

# No pull request exists yet, and GitHub gives its numbers out.
PULL_REQUEST_NUMBER = 1


def api_url(server_url: str) -> str:
    on_github = server_url == "https://github.com"
    return "https://api.github.com" if on_github else f"{server_url}/api/v3"


def has_made_up_number(payload: Payload) -> bool:
    return text_at(payload, "pull_request", "number") == str(PULL_REQUEST_NUMBER)


def is_from_fork(payload: Payload) -> bool:
    """A fork that has been deleted is null."""
    head, base = (
        text_at(payload, "pull_request", end, "repo", "full_name") for end in ("head", "base")
    )
    return head.lower() != base.lower()


def relocated(payload: Payload, old: str, new: str) -> Payload:
    """With its links to the API at `old` leading to `new`."""

    def moved(text: str) -> str:
        return new + text.removeprefix(old) if text.startswith(f"{old}/") else text

    return dict(each_text(payload, moved))


def make_payload(change: CodeChange) -> Payload:
    build = _pull_request if change.event in PULL_REQUEST_EVENTS else _BUILDERS.get(change.event)
    common = {"repository": _repository(change), "sender": _user(change, change.actor)}
    return (build(change) if build else {}) | common


def overlay(made: Any, given: Any) -> Any:
    """The user's payload, with what it leaves out filled in."""
    if isinstance(made, dict) and isinstance(given, dict):
        return made | {key: overlay(made.get(key), value) for key, value in given.items()}
    return given


def labelled(change: CodeChange, made: Payload, given: Payload, names: Sequence[str]) -> Payload:
    """The user's payload, with more labels on its pull request."""
    if "pull_request" not in made:
        raise HotlapError(
            f"--label needs a pull request, and {change.event} has none; run pull_request"
        )
    url, known = made["repository"]["url"], overlay(made, given)["pull_request"]["labels"]
    looks = {"color": "ededed", "default": False, "description": None}
    labels = {text_at(one, "name"): one for one in known or ()}
    for number, name in enumerate(names, 1):
        ids = {"id": number, "node_id": f"LA_{name}", "url": f"{url}/labels/{quote(name, safe='')}"}
        labels[name] = labels.pop(name, {"name": name, **ids, **looks})
    return dict(overlay(given, {"pull_request": {"labels": list(labels.values())}}))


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
        "commits": change.commit_count,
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


def text_at(payload: Any, *keys: str) -> str:
    """A payload from the user may have any shape."""
    for key in keys:
        payload = payload.get(key) if isinstance(payload, dict) else None
    return to_text(payload)


def event_ref(change: CodeChange, payload: Payload) -> str:
    if change.event == "pull_request_target":
        ref = f"refs/heads/{change.tree.default_branch}"
    elif change.event in PULL_REQUEST_EVENTS:
        merged = text_at(payload, "pull_request", "merged") == "true"
        merge_ref = f"refs/pull/{text_at(payload, 'pull_request', 'number')}/merge"
        ref = text_at(payload, "pull_request", "base", "ref") if merged else merge_ref
    elif change.event == "release":
        ref = f"refs/tags/{text_at(payload, 'release', 'tag_name')}"
    else:
        ref = text_at(payload, "merge_group", "head_ref") or text_at(payload, "ref")
    return qualified(ref or change.ref, change.tree)


def event_sha(change: CodeChange) -> str:
    """`pull_request_target` runs on the default branch, without the pull request's commits."""
    tree = change.tree
    is_elsewhere = change.ref != f"refs/heads/{tree.default_branch}"
    if change.event == "pull_request_target" and is_elsewhere:
        return tree.tip_of(tree.default_branch) or change.sha
    return change.sha


def occurrence(change: CodeChange, payload: Payload) -> Occurrence:
    ref = event_ref(change, payload)
    is_tag = change.event == "push" and ref.startswith("refs/tags/")
    branch = (
        text_at(payload, "pull_request", "base", "ref")
        or text_at(payload, "merge_group", "base_ref")
        or text_at(payload, "workflow_run", "head_branch")
        or ref
    )
    return Occurrence(
        event=change.event,
        changed_files=lambda: change.files,
        action=text_at(payload, "action"),
        branch="" if is_tag else short_name(branch),
        tag=short_name(ref) if is_tag else "",
        schedule=text_at(payload, "schedule"),
        workflow=text_at(payload, "workflow_run", "name"),
    )


def github_context(
    change: CodeChange, payload: Payload, workflow: Workflow, protected: bool | None
) -> dict[str, Any]:
    """Without what only a started run has (its id and number), and what a runner adds."""
    tree, ref = change.tree, event_ref(change, payload)
    actor = text_at(payload, "sender", "login") or change.actor
    pull_request = payload.get("pull_request") if change.event in PULL_REQUEST_EVENTS[:2] else None
    api = api_url(tree.server_url)
    if protected is None:
        protected = ref == f"refs/heads/{tree.default_branch}"
    return {
        "actor": actor,
        "actor_id": text_at(payload, "sender", "id"),
        "api_url": api,
        "base_ref": text_at(pull_request, "base", "ref"),
        "event": payload,
        "event_name": change.event,
        "graphql_url": api.removesuffix("/v3") + "/graphql",
        "head_ref": text_at(pull_request, "head", "ref"),
        "ref": ref,
        "ref_name": short_name(ref),
        "ref_protected": protected,
        "ref_type": "tag" if ref.startswith("refs/tags/") else "branch",
        "repository": tree.name,
        "repository_id": text_at(payload, "repository", "id"),
        "repository_owner": tree.name.split("/")[0],
        "repository_owner_id": text_at(payload, "repository", "owner", "id"),
        "repositoryUrl": f"git://{tree.server_url.partition('://')[2]}/{tree.name}.git",
        "retention_days": "90",
        "run_attempt": "1",
        "secret_source": "Actions",
        "server_url": tree.server_url,
        "sha": event_sha(change),
        "triggering_actor": actor,
        "workflow": workflow.name,
        "workflow_ref": f"{tree.name}/{workflow.path}@{ref}",
        "workflow_sha": event_sha(change),
    }


def run_title(workflow: Workflow, contexts: dict[str, Any]) -> str:
    payload = contexts["github"]["event"]
    try:
        named = render_text(workflow.run_name, Scope(contexts)).strip()
    except HotlapError:
        named = ""
    usual = text_at(payload, "pull_request", "title") or text_at(payload, "head_commit", "message")
    title: str = named or usual or contexts["github"]["workflow"]
    return title.partition("\n")[0]
