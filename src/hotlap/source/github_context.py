"""Derives the `github` context, and the facts that filters look at, from an event's payload."""

from typing import Any

from hotlap.common.errors import HotlapError
from hotlap.expressions import Scope, to_text
from hotlap.source.change import PULL_REQUEST_EVENTS, CodeChange, qualified, short_name
from hotlap.source.payloads import Payload, api_url
from hotlap.workflow.filters import Occurrence
from hotlap.workflow.model import Workflow
from hotlap.workflow.templates import render_text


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
        "sha": change.sha,
        "triggering_actor": actor,
        "workflow": workflow.name,
        "workflow_ref": f"{tree.name}/{workflow.path}@{ref}",
        "workflow_sha": change.sha,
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
