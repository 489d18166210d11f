"""The event's issue or pull request, issues that the run opens, and their comments and labels."""

import zlib
from typing import Annotated, Any, Literal
from urllib.parse import quote

from msgspec import Meta

from hotlap.runner.github_api.call import (
    BOT,
    ApiCall,
    ApiRefusal,
    Json,
    RestRoutes,
    first,
    invalid,
    shown,
)
from hotlap.runner.github_api.rest.code import commit_sha, head_time

routes = RestRoutes()

Text = Annotated[str, Meta(pattern=r"\S")]
_EITHER = "issues pull-requests"
_EDITABLE = {"title": Text, "body": str, "state": Literal["open", "closed"]}
_REACTIONS = Literal["+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes"]


def _known(call: ApiCall) -> dict[int, Json]:
    """By number, as the event gives them and with what the run has changed."""
    given = [call.event[key] for key in ("issue", "pull_request") if call.event.get(key)]
    known = {int(one["number"]): one for one in given if "number" in one}
    for record in call.records("issue"):
        number, own = record.pop("id"), {"user": {"login": BOT}, "created_at": record["created_at"]}
        changes = {key: record[key] for key in (*_EDITABLE, "updated_at") if key in record}
        known[number] = known.get(number, own) | changes
    return known


def _find(call: ApiCall, number: int | str) -> Json:
    if found := _known(call).get(int(number)):
        return found
    call.job.note(f"GitHub's API found no #{number}: it knows only the event's and the run's own")
    raise ApiRefusal(404)


def subject(call: ApiCall, number: int | str) -> str:
    _find(call, number)
    return f"#{number}"


@routes.on("GET /issues/{n}", _EITHER)
def issue(call: ApiCall, number: int | str) -> Json:
    given, url = _find(call, number), f"{call.url}/issues/{number}"
    is_pull = "head" in given or "pull_request" in given
    page = f"{call.html_url}/{'pull' if is_pull else 'issues'}/{number}"
    whole: Json = {
        "id": int(number),
        "title": "",
        "state": "open",
        "locked": False,
        "assignees": [],
        **dict.fromkeys(["body", "assignee", "milestone", "closed_at"]),
        **dict.fromkeys(["created_at", "updated_at"], head_time(call)),
        "author_association": "NONE",
    }
    author = given.get("user") or {"login": call.job.github["actor"]}
    pull = {"url": f"{call.url}/pulls/{number}", "html_url": page}
    pull |= {"diff_url": f"{page}.diff", "patch_url": f"{page}.patch"}
    return {
        **{key: given.get(key, blank) for key, blank in whole.items()},
        "number": int(number),
        "node_id": f"{'PR' if is_pull else 'I'}_{number}",
        "user": call.user(author["login"]) | author,
        "labels": labels_of(call, number),
        "comments": len(call.records("comment", f"#{number}")),
        "url": url,
        "html_url": page,
        "repository_url": call.url,
        **{f"{name}_url": f"{url}/{name}" for name in ("labels", "comments", "events")},
        **({"pull_request": pull} if is_pull else {}),
    }


@routes.on("GET /issues", "issues")
def issues(call: ApiCall) -> list[Json]:
    state, wanted = call.query.get("state", "open"), call.query.get("labels", "").split(",")
    return [
        one
        for one in (issue(call, number) for number in sorted(_known(call), reverse=True))
        if state in ("all", one["state"])
        and {label["name"] for label in one["labels"]}.issuperset(filter(None, wanted))
        and call.query.get("creator") in (None, one["user"]["login"])
    ]


@routes.on("POST /issues", "issues", 201)
def create_issue(call: ApiCall) -> Json:
    fields = call.fields("title", title=Text, body=str, assignees=list[str])
    names, number = _names(call.body.get("labels") or []), max(_known(call), default=0) + 1
    call.create("issue", f"#{number}", fields, number)
    _relabel(call, number, add=names)
    return issue(call, number)


@routes.on("PATCH /issues/{n}", _EITHER)
def edit_issue(call: ApiCall, number: str) -> Json:
    if fields := call.fields(**_EDITABLE, assignees=list[str], milestone=int | str, base=str):
        call.write("update", "issue", int(number), subject(call, number), fields)
    if "labels" in call.body:
        set_labels(call, number)
    return issue(call, number)


@routes.on("GET /issues/{n}/labels", _EITHER)
def labels_of(call: ApiCall, number: int | str) -> list[Json]:
    names = _names(_find(call, number).get("labels") or [])
    for one in call.writes("labels"):
        if one.id == int(number):
            gone = [name.lower() for name in one.fields.get("remove", ())]
            names = [name for name in names if name.lower() not in gone] + one.fields.get("add", [])
    return [label_json(call, name) for name in {one.lower(): one for one in names}.values()]


@routes.on("POST /issues/{n}/labels", _EITHER)
def add_labels(call: ApiCall, number: str) -> tuple[Json, ...]:
    return _relabel(call, number, add=_given_labels(call))


@routes.on("PUT /issues/{n}/labels", _EITHER)
def set_labels(call: ApiCall, number: str) -> tuple[Json, ...]:
    old, new = _names(labels_of(call, number)), _given_labels(call)
    gone, added = [one for one in old if one not in new], [one for one in new if one not in old]
    return _relabel(call, number, remove=gone, add=added)


@routes.on("DELETE /issues/{n}/labels", _EITHER, 204)
def clear_labels(call: ApiCall, number: str) -> None:
    _relabel(call, number, remove=_names(labels_of(call, number)))


@routes.on("DELETE /issues/{n}/labels/{path}", _EITHER)
def remove_label(call: ApiCall, number: str, name: str) -> tuple[Json, ...]:
    if name.lower() not in map(str.lower, _names(labels_of(call, number))):
        raise ApiRefusal(404, "Label does not exist")
    return _relabel(call, number, remove=[name])


def _relabel(call: ApiCall, number: int | str, **changes: list[str]) -> tuple[Json, ...]:
    if fields := {verb: names for verb, names in changes.items() if names}:
        call.write("update", "labels", int(number), subject(call, number), fields)
    return tuple(labels_of(call, number))


def _given_labels(call: ApiCall) -> list[str]:
    return _names(call.body.get("labels") if isinstance(call.body, dict) else call.body)


def _names(labels: Any) -> list[str]:
    if isinstance(labels, list):
        names = [one.get("name") if isinstance(one, dict) else one for one in labels]
        if all(isinstance(name, str) and name for name in names):
            return list(map(str, names))
    raise invalid("Label", "name")


def label_json(call: ApiCall, name: str) -> Json:
    return {
        "id": zlib.crc32(name.encode()),
        "node_id": f"LA_{name}",
        "name": name,
        "color": "ededed",
        **dict.fromkeys(["description", "archived_at", "archived_by"]),
        "default": False,
        "url": f"{call.url}/labels/{quote(name, safe='')}",
    }


@routes.on("GET /labels", _EITHER)
def labels(call: ApiCall) -> list[Json]:
    """Those that are in use, and those that the run made."""
    used = {one["name"]: one for number in _known(call) for one in labels_of(call, number)}
    for one in call.records("label"):
        looks = {key: one[key] for key in ("color", "description") if key in one}
        used[one["name"]] = label_json(call, one["name"]) | looks
    return list(used.values())


@routes.on("GET /labels/{path}", _EITHER)
def label(call: ApiCall, name: str) -> Json:
    return first(one for one in labels(call) if one["name"].lower() == name.lower())


@routes.on("POST /labels", _EITHER, 201)
def create_label(call: ApiCall) -> Json:
    fields = call.fields("name", name=Text, color=str, description=str)
    if fields["name"].lower() in map(str.lower, _names(labels(call))):
        raise invalid("Label", "name", "already_exists")
    return label(call, call.create("label", "", fields)["name"])


@routes.on("GET /issues/{n}/comments", _EITHER)
def comments(call: ApiCall, number: int | str) -> list[Json]:
    return [_comment(call, one) for one in call.records("comment", subject(call, number))]


@routes.on("POST /issues/{n}/comments", _EITHER, 201)
def create_comment(call: ApiCall, number: str) -> Json:
    fields = call.fields("body", body=Text)
    return _comment(call, call.create("comment", subject(call, number), fields))


@routes.on("GET /issues/comments/{n}", _EITHER)
def comment(call: ApiCall, number: str) -> Json:
    if str((given := call.event.get("comment") or {}).get("id")) == number:
        return given
    return _comment(call, call.record("comment", number))


@routes.on("PATCH /issues/comments/{n}", _EITHER)
def edit_comment(call: ApiCall, number: str) -> Json:
    return _comment(call, call.update("comment", number, call.fields("body", body=Text)))


@routes.on("DELETE /issues/comments/{n}", _EITHER, 204)
def delete_comment(call: ApiCall, number: str) -> None:
    call.delete("comment", number)


def _comment(call: ApiCall, record: Json) -> Json:
    number = record["subject"].removeprefix("#")
    return shown(record, "IC") | {
        "user": call.user(),
        "author_association": "NONE",
        "url": f"{call.url}/issues/comments/{record['id']}",
        "html_url": f"{call.html_url}/issues/{number}#issuecomment-{record['id']}",
        "issue_url": f"{call.url}/issues/{number}",
    }


@routes.on("POST /issues/comments/{n}/reactions", _EITHER, 201)
def react(call: ApiCall, number: str) -> Json:
    target, fields = comment(call, number), call.fields("content", content=_REACTIONS)
    made = call.create("reaction", f"comment {target['id']}", fields)
    return shown(made, "RE") | {"user": call.user()}


@routes.on("GET /issues/comments/{n}/reactions", _EITHER)
def reactions(call: ApiCall, number: str) -> list[Json]:
    made = call.records("reaction", f"comment {comment(call, number)['id']}")
    return [shown(one, "RE") | {"user": call.user()} for one in made]


@routes.on(r"DELETE /issues/comments/\d+/reactions/{n}", _EITHER, 204)
def delete_reaction(call: ApiCall, number: str) -> None:
    call.delete("reaction", number)


@routes.on("POST /commits/{name}/comments", "contents", 201)
def comment_on_commit(call: ApiCall, ref: str) -> Json:
    fields = call.fields("body", body=Text, path=str, position=int, line=int)
    return _commit_comment(call, call.create("commit comment", commit_sha(call, ref), fields))


@routes.on("GET /commits/{name}/comments", "contents")
def commit_comments(call: ApiCall, ref: str) -> list[Json]:
    made = call.records("commit comment", commit_sha(call, ref))
    return [_commit_comment(call, one) for one in made]


def _commit_comment(call: ApiCall, record: Json) -> Json:
    sha, number = record["subject"], record["id"]
    return {
        **dict.fromkeys(["path", "position", "line"]),
        **shown(record, "CC"),
        "commit_id": sha,
        "user": call.user(),
        "author_association": "NONE",
        "url": f"{call.url}/comments/{number}",
        "html_url": f"{call.html_url}/commit/{sha}#commitcomment-{number}",
    }
