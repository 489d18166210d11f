"""GraphQL's objects, made from REST's answers. A field that is a function gets its arguments."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hotlap.runner.github_api.call import ApiCall, ApiRefusal, Json, NotServed, Paged
from hotlap.runner.github_api.rest.router import answer_rest

_CHANGE_TYPES = {"removed": "DELETED"}


def rest(call: ApiCall, request: str, body: Any = None) -> Any:
    """The whole answer, with the job's permissions enforced. `request` is like "GET /pulls"."""
    method, _, path = request.partition(" ")
    answer = answer_rest(call.with_body(body), method, path)[1]
    return answer.items if isinstance(answer, Paged) else answer


def query_root(call: ApiCall) -> Json:
    def repository(owner: str, name: str) -> Json:
        if f"{owner}/{name}".lower() != call.name.lower():
            raise NotServed(f"GraphQL about another repository, {owner}/{name}")
        return _repository(call, rest(call, "GET "))

    return {
        "viewer": _actor(call.user()) | {"login": call.user()["login"]},
        "repository": repository,
        "node": lambda id: issue_or_pull(call, number_in(id)),
    }


def number_in(node_id: str) -> str:
    return node_id.rpartition("_")[2]


def _copied(source: Json, names: str) -> Json:
    """Fields that REST has too, in snake case."""
    return {_camel_case(name): source.get(name) for name in names.split()}


def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.title, others))


def _page(
    items: Sequence[Json],
    first: int | None = None,
    last: int | None = None,
    after: str | None = None,
    **_: Any,
) -> Json:
    start = max(0, len(items) - last) if last else int(after or 0)
    end = len(items) if first is None else min(len(items), start + first)
    info = {"hasNextPage": end < len(items), "endCursor": str(end)}
    nodes = items[start:end]
    edges = [{"node": one} for one in nodes]
    return {"nodes": nodes, "edges": edges, "totalCount": len(items), "pageInfo": info}


def _connection(items: Callable[[], Iterable[Json]]) -> Callable[..., Json]:
    return lambda **paging: _page(list(items()), **paging)


def _listed(call: ApiCall, path: str, shape: Callable[[Json], Json]) -> Callable[..., Json]:
    return _connection(lambda: map(shape, rest(call, f"GET {path}")))


def _actor(user: Json) -> Json:
    return {
        "__typename": "Bot" if user.get("type") == "Bot" else "User",
        "id": user.get("node_id"),
        "databaseId": user.get("id"),
        "login": user["login"].removesuffix("[bot]"),
    }


def _repository_facts(one: Json) -> Json:
    return _copied(one, "name description") | {
        "id": one["node_id"],
        "databaseId": one["id"],
        "nameWithOwner": one["full_name"],
        "owner": _actor(one["owner"]),
        "url": one["html_url"],
        "isPrivate": one["private"],
        "isFork": one["fork"],
        "visibility": one["visibility"].upper(),
        "hasIssuesEnabled": one["has_issues"],
        "hasWikiEnabled": one["has_wiki"],
        "defaultBranchRef": {"name": one["default_branch"]},
    }


def _repository(call: ApiCall, one: Json) -> Json:
    every = call.with_query(state="all")

    def pulls(states: list[str] | None = None, **arguments: Any) -> Json:
        branches = {key: arguments.get(key) for key in ("baseRefName", "headRefName")}
        found = [
            node
            for node in (pull(call, one) for one in rest(every, "GET /pulls"))
            if node["state"] in (states or [node["state"]])
            and all(wanted in (None, node[key]) for key, wanted in branches.items())
        ]
        return _page(found, **arguments)

    def issues(states: list[str] | None = None, **arguments: Any) -> Json:
        if any(value for value in arguments.get("filterBy", {}).values() if isinstance(value, str)):
            raise NotServed("filters on issues in GraphQL")
        own = (issue(call, one) for one in rest(every, "GET /issues") if "pull_request" not in one)
        return _page([one for one in own if not states or one["state"] in states], **arguments)

    def labels(query: str | None = None, **paging: Any) -> Json:
        found = [one for one in rest(call, "GET /labels") if (query or "") in one["name"]]
        return _page([_label(one) for one in found], **paging)

    def release(**arguments: str) -> Json | None:
        return next(
            (one for one in _releases(call) if one["tagName"] == arguments["tagName"]), None
        )

    return _repository_facts(one) | {
        "pullRequest": lambda number: pull(call, rest(call, f"GET /pulls/{number}")),
        "issue": lambda number: issue(call, rest(call, f"GET /issues/{number}")),
        "issueOrPullRequest": lambda number: issue_or_pull(call, number),
        "pullRequests": pulls,
        "issues": issues,
        "labels": labels,
        "release": release,
        "releases": _connection(lambda: _releases(call)),
    }


def issue_or_pull(call: ApiCall, number: int | str) -> Json:
    if not str(number).isdecimal():
        raise ApiRefusal(404)
    found = rest(call, f"GET /issues/{number}")
    if "pull_request" in found:
        return pull(call, rest(call, f"GET /pulls/{number}"))
    return issue(call, found)


def issue(call: ApiCall, one: Json) -> Json:
    assignees = _connection(lambda: map(_actor, one["assignees"]))
    return _copied(one, "number title created_at updated_at closed_at milestone") | {
        "__typename": "Issue",
        "id": one["node_id"],
        "url": one["html_url"],
        "body": one["body"] or "",
        "state": one["state"].upper(),
        "closed": one["state"] == "closed",
        "author": _actor(one["user"]),
        "reactionGroups": [],
        "assignees": assignees,
        "assignedActors": assignees,
        "labels": _connection(lambda: map(_label, one["labels"])),
        "comments": _listed(call, f"/issues/{one['number']}/comments", comment),
        "projectItems": _connection(list),
    }


def pull(call: ApiCall, one: Json) -> Json:
    path, head, base = f"/pulls/{one['number']}", one["head"], one["base"]
    facts = _copied(one, "additions deletions changed_files merged_at maintainer_can_modify")
    reviewers = [{"requestedReviewer": _actor(user)} for user in one["requested_reviewers"]]
    return {
        **issue(call, one),
        **facts,
        "__typename": "PullRequest",
        "state": "MERGED" if one["merged"] else one["state"].upper(),
        "isDraft": one["draft"],
        "isCrossRepository": (head["repo"] or {}).get("full_name") != base["repo"]["full_name"],
        "mergeable": {True: "MERGEABLE", False: "CONFLICTING", None: "UNKNOWN"}[one["mergeable"]],
        "mergeStateStatus": one["mergeable_state"].upper(),
        "baseRefName": base["ref"],
        "baseRefOid": base["sha"],
        "headRefName": head["ref"],
        "headRefOid": head["sha"],
        "headRepository": head["repo"] and _repository_facts(head["repo"]),
        "headRepositoryOwner": _actor(head["user"]),
        "files": _listed(call, f"{path}/files", _file),
        "commits": _listed(call, f"{path}/commits", lambda one: {"commit": _commit(call, one)}),
        "reviews": _listed(call, f"{path}/reviews", _review),
        "reviewRequests": _connection(lambda: reviewers),
    }


def comment(one: Json) -> Json:
    return _copied(one, "body created_at author_association") | {
        "id": one["node_id"],
        "databaseId": one["id"],
        "url": one["html_url"],
        "author": _actor(one["user"]),
        "viewerDidAuthor": True,
        "includesCreatedEdit": one["created_at"] != one["updated_at"],
        "isMinimized": "hidden_as" in one,
        "minimizedReason": one.get("hidden_as"),
        "reactionGroups": [],
    }


def _label(one: Json) -> Json:
    return _copied(one, "name description color") | {"id": one["node_id"]}


def _file(one: Json) -> Json:
    change = _CHANGE_TYPES.get(one["status"], one["status"].upper())
    return _copied(one, "additions deletions") | {"path": one["filename"], "changeType": change}


def _review(one: Json) -> Json:
    return _copied(one, "body state submitted_at author_association") | {
        "id": one["node_id"],
        "author": _actor(one["user"]),
        "commit": {"oid": one["commit_id"]},
        "reactionGroups": [],
    }


def _commit(call: ApiCall, one: Json) -> Json:
    facts = one["commit"]
    headline, _, body = facts["message"].partition("\n")
    return {
        "oid": one["sha"],
        "message": facts["message"],
        "messageHeadline": headline,
        "messageBody": body.strip(),
        "authoredDate": facts["author"]["date"],
        "committedDate": facts["committer"]["date"],
        "authors": _connection(lambda: [facts["author"]]),
        "statusCheckRollup": {"contexts": _connection(lambda: _checks(call, one["sha"]))},
    }


def _checks(call: ApiCall, sha: str) -> Iterable[Json]:
    for one in rest(call, f"GET /commits/{sha}/status"):
        facts = _copied(one, "context description target_url created_at")
        yield facts | {"__typename": "StatusContext", "state": one["state"].upper()}
    for one in rest(call, f"GET /commits/{sha}/check-runs"):
        facts = _copied(one, "name started_at completed_at details_url")
        states = {key: one[key] and one[key].upper() for key in ("status", "conclusion")}
        yield facts | states | {"__typename": "CheckRun"}


def _releases(call: ApiCall) -> list[Json]:
    every = rest(call, "GET /releases")
    latest = next((one for one in every if not one["draft"] and not one["prerelease"]), None)
    return [
        _copied(one, "name tag_name created_at published_at")
        | {"databaseId": one["id"], "isLatest": one is latest}
        | {"isDraft": one["draft"], "isPrerelease": one["prerelease"]}
        for one in every
    ]
