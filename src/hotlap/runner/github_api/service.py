"""Decides who answers a request, Hotlap or GitHub, and gives Hotlap's answers GitHub's form."""

import base64
import hmac
import json
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode, urlsplit
from urllib.request import Request

from hotlap.runner.github_api.call import (
    FORBIDDEN,
    ApiCall,
    ApiRefusal,
    NotServed,
    Paged,
    ServedJob,
)
from hotlap.runner.github_api.rest.router import answer_rest
from hotlap.runner.github_api.tokens import is_job_token
from hotlap.runner.github_api.upstream import pass_on
from hotlap.runner.services.http import HttpRequest, HttpResponse, HttpRoute
from hotlap.source.payloads import has_made_up_number

_NOT_OTHER_SERVICES = r"(?!/twirp/|/_apis/|/hotlap/)(?:/api/v3|/api(?=/graphql))?(/.*)"
_JSON = {"Content-Type": "application/json; charset=utf-8"}
_MAX_PAGE = 100


class GitHubService:
    def __init__(self, job: ServedJob, token: str, url: str, *, offline: bool) -> None:
        self._job = job
        self._token = token
        self._url = url
        self._real_url: str = job.github["api_url"]
        self._offline = offline
        self._own = re.compile(rf"(?i:/repos/{re.escape(job.github['repository'])})(/.*|)")

    def routes(self) -> list[HttpRoute]:
        methods = ("GET", "POST", "PUT", "PATCH", "DELETE")
        return [HttpRoute(method, _NOT_OTHER_SERVICES, self._answer, False) for method in methods]

    def _answer(self, request: HttpRequest) -> HttpResponse:
        try:
            return self._route(request)
        except ApiRefusal as refusal:
            if refusal.status >= 500:
                self._job.note(str(refusal))
            help_page = {"documentation_url": "https://docs.github.com/rest"}
            body = {"message": str(refusal), **refusal.more, **help_page}
            return _json(body | {"status": str(refusal.status)}, refusal.status)

    def _route(self, request: HttpRequest) -> HttpResponse:
        (path,), method, headers = request.parts, request.method, request.headers
        token = _token_in(headers.get("authorization", ""))
        # `gh` comes through the socket, and believes that it speaks to the real host.
        is_direct = headers.get("host") == urlsplit(self._url).netloc
        base, own = self._url if is_direct else self._real_url, self._own.fullmatch(path)
        if token and not is_job_token(token):
            self._note_real_token(method, path, is_own=bool(own))
            return self._pass_on(request, base, headers["authorization"])
        if token and not hmac.compare_digest(token.encode(), self._token.encode()):
            raise ApiRefusal(401, "Bad credentials")
        call = ApiCall(self._job, base, bool(token), request.query, headers.get("accept", ""))
        if own:
            is_upload = path.endswith("/assets")
            call = replace(call, upload=request.body) if is_upload else _with_body(call, request)
            return _response(call, path, *answer_rest(call, method, own[1]))
        if path == "/graphql":
            from hotlap.runner.github_api.graphql.execution import answer_graphql

            return _json(answer_graphql(_with_body(call, request)))
        if path == "/rate_limit":
            rate = {"limit": 1000, "remaining": 1000, "used": 0, "reset": int(time.time()) + 3600}
            return _json({"rate": rate, "resources": dict.fromkeys(["core", "search"], rate)})
        if token and (path == "/user" or (method != "GET" and path.startswith("/repos/"))):
            raise ApiRefusal(403, FORBIDDEN)
        if method != "GET":
            raise NotServed(f"{method} {path}")
        return self._pass_on(request, base, "")

    def _note_real_token(self, method: str, path: str, *, is_own: bool) -> None:
        note = "a step used a token of yours, so its requests went to the real GitHub"
        if (is_own or path == "/graphql") and has_made_up_number(self._job.github["event"]):
            note += ", where the made-up pull request's number means another; see --pr"
        self._job.note(note)

    def _pass_on(self, request: HttpRequest, base: str, authorization: str) -> HttpResponse:
        path, host = request.parts[0], request.headers.get("host", "")
        if self._offline:
            raise ApiRefusal(503, f"{request.method} {path} needs GitHub, and --offline is set")
        if base == self._url or host == urlsplit(base).netloc:
            # An Enterprise server has GraphQL beside /api/v3.
            root = self._real_url.removesuffix("/v3") if path == "/graphql" else self._real_url
        elif host == "uploads.github.com":
            root = f"https://{host}"
        else:
            raise NotServed(f"passing a request on to {host}")
        url = root + path + "".join(request.target.partition("?")[1:])
        real = Request(url, b"".join(request.body) or None, method=request.method)
        download = self._job.blobs.new_file()
        return pass_on(real, request.headers, authorization, download, (self._real_url, base))


def _token_in(authorization: str) -> str:
    """`curl -u` sends it as the password, or as the user."""
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "basic":
        return token.strip()
    user, _, password = base64.b64decode(token).decode(errors="replace").partition(":")
    return user if is_job_token(user) else password or user


def _with_body(call: ApiCall, request: HttpRequest) -> ApiCall:
    try:
        return call.with_body(json.loads(request.document() or "{}"))
    except (ValueError, RecursionError):
        raise ApiRefusal(400, "Problems parsing JSON") from None


def _response(call: ApiCall, path: str, status: int, answer: Any) -> HttpResponse:
    if isinstance(answer, HttpResponse):
        return answer
    if isinstance(answer, Paged):
        items, links = _page(call, path, answer.items, answer.size)
        page = [answer.shape(one) for one in items]
        return _json(answer.around | {answer.key: page} if answer.key else page, status, links)
    if isinstance(answer, list):
        return _response(call, path, status, Paged("", answer, {}))
    return HttpResponse(status=status) if answer is None else _json(answer, status)


def _page(call: ApiCall, path: str, items: Sequence[Any], usual: int) -> tuple[Sequence[Any], str]:
    """With its Link header. As on GitHub, a bad number counts as left out."""
    size, number = (
        int(text) if (text := call.query.get(name, "")).isdecimal() else 0
        for name in ("per_page", "page")
    )
    size, number = min(size, _MAX_PAGE) or usual, number or 1
    last = -(-len(items) // size)
    others = {"prev": number - 1, "first": 1} if number > 1 else {}
    others |= {"next": number + 1, "last": last} if number < last else {}
    links = (
        f'<{call.base}{path}?{urlencode({**call.query, "page": page})}>; rel="{relation}"'
        for relation, page in others.items()
    )
    return items[(number - 1) * size : number * size], ", ".join(links)


def _json(body: Any, status: int = 200, links: str = "") -> HttpResponse:
    return HttpResponse(
        json.dumps(body).encode(), status, _JSON | ({"Link": links} if links else {})
    )
