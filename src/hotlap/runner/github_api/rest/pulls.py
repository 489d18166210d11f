"""The event's pull request, with its files, commits and reviews."""

from typing import Any, Literal

from hotlap.runner.github_api.call import ApiCall, ApiRefusal, Json, RestRoutes, shown
from hotlap.runner.github_api.rest import code, issues
from hotlap.runner.github_api.rest.issues import Text

routes = RestRoutes()

_SCOPE = "pull-requests"
_MAX_FILES = 3000
_MAX_COMMITS = 250
_VERDICTS = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}
_FROM_ISSUE = """id node_id number title body state locked user labels assignee assignees milestone
    created_at updated_at closed_at comments comments_url author_association"""


def _given(call: ApiCall, number: int | str) -> Json:
    issues.subject(call, number)
    given: Json = call.event.get("pull_request") or {}
    if str(given.get("number")) != str(number):
        raise ApiRefusal(404)
    return given


def _ends(call: ApiCall, number: int | str) -> tuple[str, str]:
    """The commit that it branched from, and its head."""
    given, git = _given(call, number), call.job.git
    base, head = (code.commit_sha(call, given[end]["sha"]) for end in ("base", "head"))
    return git.merge_base(base, head), head


@routes.on("GET /pulls/{n}", _SCOPE)
def pull(call: ApiCall, number: int | str) -> Any:
    if ".diff" in call.accept:
        return code.raw(call.job.git.diff(*_ends(call, number)))
    given, issue = _given(call, number), issues.issue(call, number)
    url, changed = issue["pull_request"]["url"], files(call, number)
    links = {
        "self": url,
        "html": issue["html_url"],
        "issue": issue["url"],
        "comments": issue["comments_url"],
        "commits": f"{url}/commits",
        "review_comments": f"{url}/comments",
        "review_comment": f"{call.url}/pulls/comments{{/number}}",
        "statuses": f"{call.url}/statuses/{given['head']['sha']}",
    }

    def side(one: Json) -> Json:
        user = call.user(one["user"]["login"]) | one["user"]
        return one | {"user": user, "repo": one["repo"] and code.filled_in(call, one["repo"])}

    return {
        "mergeable": True,
        "mergeable_state": "clean",
        "maintainer_can_modify": False,
        **dict.fromkeys(["auto_merge", "merged_at", "merged_by"]),
        **given,
        **{key: issue[key] for key in _FROM_ISSUE.split()},
        **issue["pull_request"],
        **{f"{name}_url": links[name] for name in links.keys() - {"self"}},
        "_links": {name: {"href": link} for name, link in links.items()},
        **{end: side(given[end]) for end in ("head", "base")},
        **{key: sum(one[key] for one in changed) for key in ("additions", "deletions")},
        "changed_files": len(changed),
        "commits": len(commits(call, number)),
        "review_comments": len(review_comments(call, number)),
    }


@routes.on("GET /pulls", _SCOPE)
def pulls(call: ApiCall) -> list[Json]:
    given, query = call.event.get("pull_request"), call.query
    return [
        one
        for one in ([pull(call, given["number"])] if given else [])
        if query.get("state", "open") in ("all", one["state"])
        and query.get("base") in (None, one["base"]["ref"])
        and query.get("head") in (None, one["head"]["label"], one["head"]["ref"])
    ]


@routes.on("GET /commits/{path}/pulls", _SCOPE)
def pulls_with_commit(call: ApiCall, ref: str) -> list[Json]:
    sha = code.commit_sha(call, ref)
    return [
        one for one in pulls(call) if any(sha == own["sha"] for own in commits(call, one["number"]))
    ]


@routes.on("PATCH /pulls/{n}", _SCOPE)
def edit_pull(call: ApiCall, number: str) -> Any:
    issues.edit_issue(call, _given(call, number)["number"])
    return pull(call, number)


@routes.on("GET /pulls/{n}/files", _SCOPE)
def files(call: ApiCall, number: int | str) -> list[Json]:
    common, head = _ends(call, number)
    changed = call.job.git.changed_files(common, head)[:_MAX_FILES]
    return [code.file_json(call, head, one) for one in changed]


@routes.on("GET /pulls/{n}/commits", _SCOPE)
def commits(call: ApiCall, number: int | str) -> list[Json]:
    base, head = _given(call, number)["base"]["sha"], _ends(call, number)[1]
    own = call.job.git.log("--reverse", head, f"^{code.commit_sha(call, base)}")
    return [code.commit_json(call, one) for one in own[:_MAX_COMMITS]]


@routes.on("GET /pulls/{n}/reviews", _SCOPE)
def reviews(call: ApiCall, number: int | str) -> list[Json]:
    return [
        {"body": "", **shown(one, "PRR"), **_on_pull(call, number, "pullrequestreview", one)}
        | {"state": _VERDICTS.get(one.get("event", ""), "PENDING")}
        | {"submitted_at": one["created_at"]}
        for one in call.records("review", issues.subject(call, number))
    ]


@routes.on("POST /pulls/{n}/reviews", _SCOPE)
def create_review(call: ApiCall, number: str) -> Json:
    verdict = Literal["APPROVE", "REQUEST_CHANGES", "COMMENT"]
    fields = call.fields(body=str, event=verdict, comments=list[Json])
    on_lines = [call.with_body(one) for one in fields.pop("comments", ())]
    for comment in [_line_comment(one, number) for one in on_lines]:
        call.create("review comment", f"#{number}", comment)
    made = call.create("review", f"#{_given(call, number)['number']}", fields)
    return next(one for one in reviews(call, number) if one["id"] == made["id"])


@routes.on("GET /pulls/{n}/comments", _SCOPE)
def review_comments(call: ApiCall, number: int | str) -> list[Json]:
    made = call.records("review comment", issues.subject(call, number))
    return [_review_comment(call, number, one) for one in made]


@routes.on("POST /pulls/{n}/comments", _SCOPE, 201)
def create_review_comment(call: ApiCall, number: str) -> Json:
    made = call.create("review comment", f"#{number}", _line_comment(call, number))
    return _review_comment(call, number, made)


def _line_comment(call: ApiCall, number: str) -> Json:
    places = {"line": int, "start_line": int, "position": int, "side": str, "start_side": str}
    fields = call.fields("body path", body=Text, path=str, **places)
    if all(one["filename"] != fields["path"] for one in files(call, number)):
        raise ApiRefusal(422, "Unprocessable Entity", errors=["Path could not be resolved"])
    return fields


def _review_comment(call: ApiCall, number: int | str, record: Json) -> Json:
    own = _on_pull(call, number, "discussion_r", record)
    more = {"diff_hunk": "", "original_commit_id": own["commit_id"], "pull_request_review_id": None}
    return shown(record, "PRRC") | own | more | {"url": own["_links"]["self"]["href"]}


def _on_pull(call: ApiCall, number: int | str, anchor: str, record: Json) -> Json:
    links = {
        "self": f"{call.url}/pulls/comments/{record['id']}",
        "html": f"{call.html_url}/pull/{number}#{anchor}-{record['id']}",
        "pull_request": f"{call.url}/pulls/{number}",
    }
    return {
        "user": call.user(),
        "author_association": "NONE",
        "commit_id": _given(call, number)["head"]["sha"],
        **{f"{name}_url": links[name] for name in ("html", "pull_request")},
        "_links": {name: {"href": link} for name, link in links.items()},
    }
