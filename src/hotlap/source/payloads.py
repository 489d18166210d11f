"""Makes the payload that GitHub would send for an event, and the `github` context from one."""

from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from hotlap.common.errors import HotlapError
from hotlap.common.masking import each_text
from hotlap.expressions import Scope, to_text
from hotlap.github.urls import api_url
from hotlap.source.change import NO_COMMIT, PULL_REQUEST_EVENTS, CodeChange, qualified, short_name
from hotlap.source.payload_objects import Payload as Payload
from hotlap.source.payload_objects import PayloadObjects, each_of
from hotlap.workflow.filters import Occurrence
from hotlap.workflow.model import Workflow
from hotlap.workflow.templates import render_text

# No pull request exists yet, and GitHub gives its numbers out.
PULL_REQUEST_NUMBER = 1
# What an activity is done to: the first of these that a payload has.
_SUBJECTS = (
    *("comment", "review", "pull_request", "issue", "release", "label", "milestone"),
    *("discussion", "rule", "check_run", "workflow_run"),
)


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

    start = f"{old}/"

    def moved(text: str) -> str:
        return new + text.removeprefix(old) if text.startswith(start) else text

    return dict(each_text(payload, moved))


def make_payload(change: CodeChange, given: Payload | None = None) -> Payload:
    """Its links lead to the issue or pull request that `given` names."""
    objects, build = PayloadObjects(change, _number(given or {})), _BUILDERS.get(change.event)
    common = {"repository": objects.repository, "sender": objects.sender}
    return common | (build(objects) if build else {})


def made_up_payload(change: CodeChange, given: Payload) -> Payload:
    """For any event. What a server knows to have happened must not be filled in like this."""
    made = make_payload(change, given)
    if change.event in _BUILDERS:
        return made
    from hotlap.source.rare_payloads import RareObjects

    return made | RareObjects(change, _number(given)).fields()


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


def with_activity(change: CodeChange, made: Payload, given: Payload) -> Payload:
    """The user's payload over the made one, with what the type of activity adds and changes."""
    payload: Payload = overlay(made, given)
    subject = next((name for name in _SUBJECTS if name in made), "")
    if not subject or not isinstance(payload[subject], dict):
        return payload
    objects = PayloadObjects(change, _number(given))
    added, changed = _activity(objects, subject, text_at(payload, "action"), payload)
    return dict(overlay(overlay(payload, added | {subject: changed}), given))


def _activity(
    objects: PayloadObjects, subject: str, action: str, payload: Payload
) -> tuple[Payload, Payload]:
    """The payload's further fields, and those of its subject that the activity has changed."""
    if action in ("labeled", "unlabeled"):
        labels = payload[subject].get("labels")
        own = labels if isinstance(labels, list) and action == "labeled" else []
        label = overlay(own[-1] if own else objects.label(), payload.get("label", {}))
        return {"label": label}, {"labels": own or [label]} if action == "labeled" else {}
    if action == "synchronize":
        after = text_at(payload, "pull_request", "head", "sha")
        return {"before": objects.change.earlier_head, "after": after}, {}
    sender, milestone = objects.sender, {"milestone": objects.milestone()}
    queued = {"status": "queued", "conclusion": None}
    activities: dict[str, tuple[Payload, Payload]] = {
        "assigned": ({"assignee": sender}, {"assignee": sender, "assignees": [sender]}),
        "unassigned": ({"assignee": sender}, {}),
        "review_requested": ({"requested_reviewer": sender}, {"requested_reviewers": [sender]}),
        "review_request_removed": ({"requested_reviewer": sender}, {}),
        "milestoned": (milestone, milestone),
        "demilestoned": (milestone, {}),
        "answered": ({"answer": objects.discussion_comment()}, {}),
        "unanswered": ({"old_answer": objects.discussion_comment()}, {}),
        "requested_action": ({"requested_action": {"identifier": "example"}}, {}),
        **each_of("edited transferred category_changed", ({"changes": {}}, {})),
        "closed": ({}, {"state": "closed", "closed_at": objects.now}),
        "converted_to_draft": ({}, {"draft": True}),
        "locked": ({}, {"locked": True}),
        "dismissed": ({}, {"state": "dismissed"}),
        "prereleased": ({}, {"prerelease": True}),
        "unpublished": ({}, {"draft": True}),
        "created": ({}, queued | {"completed_at": None} if subject == "check_run" else {}),
        "requested": ({}, queued),
        "in_progress": ({}, queued | {"status": "in_progress"}),
    }
    return activities.get(action, ({}, {}))


def _number(given: Payload) -> int:
    places = (("pull_request", "number"), ("issue", "number"), ("number",))
    texts = (text_at(given, *keys) for keys in places)
    return next((int(text) for text in texts if text.isdecimal()), PULL_REQUEST_NUMBER)


def _push(objects: PayloadObjects) -> Payload:
    change = objects.change
    tree, is_branch = change.tree, change.ref.startswith("refs/heads/")
    before = (is_branch and change.remote_tip) or NO_COMMIT
    # A lightweight tag names the branch whose tip it is.
    is_at_tip = not is_branch and tree.refs.get(change.ref, change.sha) == change.sha
    return {
        "ref": change.ref,
        "before": before,
        "after": change.sha,
        "created": before == NO_COMMIT,
        "deleted": False,
        "forced": before not in (NO_COMMIT, change.merge_base)
        and tree.merge_base(before) != before,
        "base_ref": f"refs/heads/{tree.status.branch}"
        if is_at_tip and tree.status.branch
        else None,
        "compare": f"{objects.web}/compare/{before[:12]}...{change.sha[:12]}",
        "commits": change.commits if is_branch and change.merge_base != change.sha else [],
        "head_commit": objects.head_commit,
        "repository": objects.repository | {"master_branch": tree.default_branch, "stargazers": 0},
        "pusher": {"name": change.actor, "email": tree.config.get("user.email")},
    }


def _pull_request(objects: PayloadObjects) -> Payload:
    return {"number": objects.number, "pull_request": objects.pull_request()}


def _merge_group(objects: PayloadObjects) -> Payload:
    base, base_sha = objects.change.base_branch, objects.change.base_sha
    group = {
        "head_sha": objects.change.sha,
        "head_ref": f"refs/heads/gh-readonly-queue/{base}/pr-{objects.number}-{base_sha}",
        "base_sha": base_sha,
        "base_ref": f"refs/heads/{base}",
        "head_commit": objects.head_commit,
    }
    return {"merge_group": group}


def _created(objects: PayloadObjects) -> Payload:
    change = objects.change
    return {
        "ref": short_name(change.ref),
        "ref_type": "tag" if change.ref.startswith("refs/tags/") else "branch",
        "master_branch": change.tree.default_branch,
        "pusher_type": "user",
        "description": None,
    }


_BUILDERS: dict[str, Callable[[PayloadObjects], Payload]] = {
    "push": _push,
    "pull_request": _pull_request,
    "pull_request_target": _pull_request,
    "pull_request_review": lambda one: {"review": one.review(), "pull_request": one.pull_request()},
    "pull_request_review_comment": lambda one: {
        "comment": one.review_comment(),
        "pull_request": one.pull_request(),
    },
    "merge_group": _merge_group,
    "workflow_dispatch": lambda one: {"ref": one.change.ref},
    "workflow_call": lambda one: {"ref": one.change.ref},
    "repository_dispatch": lambda one: {"branch": short_name(one.change.ref), "client_payload": {}},
    "create": _created,
    "delete": lambda one: {key: _created(one)[key] for key in ("ref", "ref_type", "pusher_type")},
    "release": lambda one: {"release": one.release()},
    "issues": lambda one: {"issue": one.issue()},
    "issue_comment": lambda one: {"comment": one.issue_comment(), "issue": one.issue()},
    "label": lambda one: {"label": one.label()},
    "milestone": lambda one: {"milestone": one.milestone()},
}


def text_at(payload: Any, *keys: str) -> str:
    """A payload from the user may have any shape."""
    for key in keys:
        payload = payload.get(key) if isinstance(payload, dict) else None
    return to_text(payload)


def event_ref(change: CodeChange, payload: Payload) -> str:
    if change.event in ("pull_request_target", "delete"):
        ref = f"refs/heads/{change.tree.default_branch}"
    elif change.event in PULL_REQUEST_EVENTS:
        merged = text_at(payload, "pull_request", "merged") == "true"
        merge_ref = f"refs/pull/{text_at(payload, 'pull_request', 'number')}/merge"
        ref = text_at(payload, "pull_request", "base", "ref") if merged else merge_ref
    elif change.event == "create":
        kind = "tags" if text_at(payload, "ref_type") == "tag" else "heads"
        ref = f"refs/{kind}/{short_name(text_at(payload, 'ref'))}"
    elif change.event == "release":
        ref = f"refs/tags/{text_at(payload, 'release', 'tag_name')}"
    else:
        ref = text_at(payload, "merge_group", "head_ref") or text_at(payload, "ref")
    return qualified(ref or change.ref, change.tree)


def event_sha(change: CodeChange) -> str:
    """`pull_request_target` runs on the default branch, without the pull request's commits."""
    tree = change.tree
    is_elsewhere = change.ref != f"refs/heads/{tree.default_branch}"
    if change.event == "pull_request_target":
        return (is_elsewhere and tree.tip_of(tree.default_branch)) or change.sha
    return change.merge or change.sha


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
    if change.event == "workflow_dispatch":
        payload = {"workflow": workflow.path} | payload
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
