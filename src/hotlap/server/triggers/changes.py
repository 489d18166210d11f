"""Compares a repository with how it was last seen, and makes the events that would tell of that."""

from collections.abc import Mapping
from datetime import datetime
from itertools import islice, takewhile
from typing import NamedTuple

from hotlap.github.rest import GitHubError, RestClient
from hotlap.server.logins import Login
from hotlap.server.settings import Repository
from hotlap.source.change import NO_COMMIT, short_name
from hotlap.source.payloads import Payload, text_at
from hotlap.store.server.deliveries import Delivery

LAST_LOOK = "HEAD"  # The cursor of this name is missing until the first look.
CREATED, DELETED = "created", "deleted"  # the states of a ref that are no commit

_PULL_STATES = ("opened", "reopened", "synchronize", "closed")
_CLOSED = "closed"


class RemoteChange(NamedTuple):
    """Of one ref or pull request."""

    cursor: str  # its new value; empty if it is gone
    deliveries: dict[str, Delivery]  # by the state that each tells of


def told_of(event: str, payload: Payload) -> tuple[str, str] | None:
    """The ref or pull request that a webhook is about, and its new state."""
    if event == "push" and text_at(payload, "after") != NO_COMMIT:
        return text_at(payload, "ref"), text_at(payload, "after")
    if event in ("create", "delete"):
        kind = "tags" if text_at(payload, "ref_type") == "tag" else "heads"
        ref = f"refs/{kind}/{short_name(text_at(payload, 'ref'))}"
        return ref, CREATED if event == "create" else DELETED
    if event == "pull_request" and (action := text_at(payload, "action")) in _PULL_STATES:
        pull = payload.get("pull_request")
        state = _CLOSED if action == "closed" else text_at(pull, "head", "sha")
        return text_at(pull, "number"), state
    return None


def ref_changes(
    known: Mapping[str, str], heard: Mapping[str, str], refs: Mapping[str, str]
) -> dict[str, RemoteChange]:
    """`known` is from the last look, and `heard` has what webhooks have said since."""
    changes = {}
    for ref in known.keys() - refs.keys() - {LAST_LOOK}:
        changes[ref] = RemoteChange("", {DELETED: Delivery("delete", _named(ref))})
    for ref, sha in refs.items():
        if known.get(ref) != sha:
            before = heard.get(ref) or known.get(ref, NO_COMMIT)
            push = {"ref": ref, "before": before, "after": sha, "created": before == NO_COMMIT}
            created = {} if ref in known else {CREATED: Delivery("create", _named(ref))}
            changes[ref] = RemoteChange(sha, {sha: Delivery("push", push)} | created)
    return changes | {LAST_LOOK: RemoteChange("done", {})}


def pusher_of(client: RestClient, repository: str, ref: str, sha: str) -> Payload | None:
    """Git does not know, and it matters: Dependabot gets no secrets, and a job starts no run."""
    try:
        activities = client.get(f"/repos/{repository}/activity", ref=ref)
    except GitHubError as error:
        if error.is_transient:
            raise
        return None  # An earlier Enterprise Server has no such list.
    return next((one["actor"] for one in activities if one["after"] == sha), None)


def pull_request_changes(
    known: Mapping[str, str], heard: Mapping[str, str], login: Login, repository: Repository
) -> dict[str, RemoteChange]:
    """It asks the forge, and so blocks."""
    path, is_gitea = f"/repos/{repository.name}/pulls", repository.forge == "gitea"
    order = {"sort": "recentupdate"} if is_gitea else {"sort": "updated", "direction": "desc"}
    latest = login.client.pages(path, "", state="all", **order)
    since = float(known.get(LAST_LOOK, 0))
    if LAST_LOOK in known:
        pulls = list(takewhile(lambda pull: _time(pull["updated_at"]) >= since, latest))
    else:
        pulls = [*islice(latest, 1), *login.client.pages(path, state="open")]
    newest = max((_time(pull["updated_at"]) for pull in pulls), default=since)
    changes = {LAST_LOOK: RemoteChange(str(newest), {})}
    for pull in reversed(pulls):
        state = _CLOSED if pull["state"] == "closed" else pull["head"]["sha"]
        if known.get(number := str(pull["number"])) != state:
            action = _action(pull, heard.get(number) or known.get(number), since)
            deliveries = {state: _pull_request(pull, action, login)} if action else {}
            changes[number] = RemoteChange(state, deliveries)
    return changes


def _action(pull: Payload, before: str | None, since: float) -> str:
    """Empty for one that was closed long ago, and has only had a comment."""
    if pull["state"] == "closed":
        is_news = before or _time(pull["closed_at"] or pull["updated_at"]) >= since
        return "closed" if is_news else ""
    if before not in (None, _CLOSED):
        return "synchronize"
    return "reopened" if before or _time(pull["created_at"]) < since else "opened"


def _pull_request(pull: Payload, action: str, login: Login) -> Delivery:
    """The list names only the author. A job that opened it need not have done the rest."""
    is_unknown = action != "opened" and text_at(pull, "user", "login") == login.bot
    payload = {
        "action": action,
        "number": pull["number"],
        "pull_request": pull | {"merged": bool(pull.get("merged_at"))},
        "repository": pull["base"]["repo"],
        "sender": {"login": "ghost"} if is_unknown else pull["user"],
    }
    return Delivery("pull_request", payload)


def _named(ref: str) -> Payload:
    return {"ref": short_name(ref), "ref_type": "tag" if ref.startswith("refs/tags/") else "branch"}


def _time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
