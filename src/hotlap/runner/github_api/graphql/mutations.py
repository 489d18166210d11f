"""GraphQL's mutations. Each gets its `input`, and makes the REST request that does the same."""

from collections.abc import Callable
from urllib.parse import quote

from hotlap.runner.github_api.call import ApiCall, Json, NotServed
from hotlap.runner.github_api.graphql import nodes
from hotlap.runner.github_api.graphql.nodes import number_in, rest


def _add_comment(call: ApiCall, given: Json) -> Json:
    made = rest(call, f"POST /issues/{number_in(given['subjectId'])}/comments", given)
    return {"commentEdge": {"node": nodes.comment(made)}}


def _update_comment(call: ApiCall, given: Json) -> Json:
    edited = rest(call, f"PATCH /issues/comments/{number_in(given['id'])}", given)
    return {"issueComment": nodes.comment(edited)}


def _delete_comment(call: ApiCall, given: Json) -> Json:
    rest(call, f"DELETE /issues/comments/{number_in(given['id'])}")
    return {}


def _minimize_comment(call: ApiCall, given: Json) -> Json:
    """REST has no such request."""
    call.require("issues pull-requests", "write")
    reason = given["classifier"].lower()
    call.update("comment", number_in(given["subjectId"]), {"hidden_as": reason})
    return {}


def _label_names(given: Json) -> list[str]:
    return [one.removeprefix("LA_") for one in given.get("labelIds") or ()]


def _add_labels(call: ApiCall, given: Json) -> Json:
    rest(call, f"POST /issues/{number_in(given['labelableId'])}/labels", _label_names(given))
    return {}


def _remove_labels(call: ApiCall, given: Json) -> Json:
    path = f"/issues/{number_in(given['labelableId'])}/labels"
    for one in rest(call, f"GET {path}"):
        if one["name"] in _label_names(given):
            rest(call, f"DELETE {path}/{quote(one['name'], safe='')}")
    return {}


def _add_review(call: ApiCall, given: Json) -> Json:
    _only(given, "pullRequestId body event commitOID")
    rest(call, f"POST /pulls/{number_in(given['pullRequestId'])}/reviews", given)
    return {}


def _create_issue(call: ApiCall, given: Json) -> Json:
    _only(given, "repositoryId title body labelIds")
    made = rest(call, "POST /issues", given | {"labels": _label_names(given)})
    return {"issue": nodes.issue(call, made)}


def _update_issue(call: ApiCall, given: Json) -> Json:
    _only(given, "id title body")
    return {
        "issue": nodes.issue(call, rest(call, f"PATCH /issues/{number_in(given['id'])}", given))
    }


def _close_issue(call: ApiCall, given: Json) -> Json:
    closed = rest(call, f"PATCH /issues/{number_in(given['issueId'])}", {"state": "closed"})
    return {"issue": nodes.issue(call, closed)}


def _update_pull(call: ApiCall, given: Json) -> Json:
    _only(given, "pullRequestId title body")
    edited = rest(call, f"PATCH /pulls/{number_in(given['pullRequestId'])}", given)
    return {"pullRequest": nodes.pull(call, edited)}


def _only(given: Json, known: str) -> None:
    for name, value in given.items():
        if value and name not in (*known.split(), "clientMutationId"):
            raise NotServed(f'"{name}" in the input of a GraphQL mutation')


MUTATIONS: dict[str, Callable[[ApiCall, Json], Json]] = {
    "addComment": _add_comment,
    "updateIssueComment": _update_comment,
    "deleteIssueComment": _delete_comment,
    "minimizeComment": _minimize_comment,
    "addLabelsToLabelable": _add_labels,
    "removeLabelsFromLabelable": _remove_labels,
    "addPullRequestReview": _add_review,
    "createIssue": _create_issue,
    "updateIssue": _update_issue,
    "closeIssue": _close_issue,
    "updatePullRequest": _update_pull,
}
