"""Finds the route of a request about the job's own repository."""

from typing import Any

from hotlap.runner.github_api.call import ApiCall, ApiRefusal, NotServed
from hotlap.runner.github_api.git_objects import MissingObject
from hotlap.runner.github_api.rest import checks, code, issues, pulls, releases, runs

# `code` is last, as its /commits/REF would take any longer path for a ref.
_ROUTES = [route for part in (checks, issues, pulls, releases, runs, code) for route in part.routes]


def answer_rest(call: ApiCall, method: str, path: str) -> tuple[int, Any]:
    """The status, and the whole answer before paging. `path` follows /repos/OWNER/REPO."""
    for route in _ROUTES:
        if route.method == method and (match := route.path.fullmatch(path)):
            try:
                return route.status, route.answer(call, match)
            except MissingObject:
                raise ApiRefusal(404) from None
    raise NotServed(f"{method} /repos/{call.name}{path}")
