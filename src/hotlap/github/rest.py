"""A client of GitHub's REST API that follows redirects, obeys rate limits and paces its writes."""

import json
import re
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from http.client import HTTPException, responses
from typing import Any, Protocol
from urllib.parse import urlencode, urljoin, urlsplit

import hotlap
from hotlap.common.errors import HotlapError

# What a loop that must go on catches. The last three come of an answer in another shape.
FAILURES = (HotlapError, OSError, LookupError, TypeError, ValueError)

_TIMEOUT_SECONDS = 60
_RATE_LIMIT_SECONDS = 60  # what GitHub asks for when it names no time
_MAX_REDIRECTS = 5
_NEXT_PAGE = re.compile(r'<([^>]+)>;\s*rel="next"')


class Credentials(Protocol):
    def token(self) -> str:
        """Empty to stay anonymous."""

    def discard(self, token: str) -> bool:
        """GitHub has refused the token. True if another can be had."""


@dataclass(frozen=True, repr=False)
class FixedToken:
    value: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[!-~]*", self.value):  # The error of a bad header would show it.
            raise HotlapError("the token for GitHub cannot go in a header; give the token alone")

    def token(self) -> str:
        return self.value

    def discard(self, token: str) -> bool:
        return False


class GitHubError(HotlapError):
    """`status` is 0 if no answer came. `pause` is the seconds for which a rate limit holds."""

    def __init__(self, message: str, status: int = 0, pause: float = 0, body: bytes = b"") -> None:
        super().__init__(message)
        self.status = status
        self.pause = pause
        self.body = body

    @property
    def is_transient(self) -> bool:
        return self.pause > 0 or not 300 <= self.status < 500


@dataclass(frozen=True)
class RestResponse:
    url: str
    status: int
    headers: Mapping[str, str]  # with names in lower case
    body: bytes

    @property
    def json(self) -> Any:
        try:
            return json.loads(self.body or "null")
        except ValueError:
            raise GitHubError(f"{self.url} did not answer with JSON", self.status) from None

    @property
    def pause(self) -> float:
        """How long GitHub wants to hear nothing more."""
        if self.headers.get("retry-after", "").isdecimal():
            return max(1, int(self.headers["retry-after"]))
        if self.headers.get("x-ratelimit-remaining") == "0":
            reset = self.headers.get("x-ratelimit-reset", "")
            return max(1, int(reset) - time.time()) if reset.isdecimal() else _RATE_LIMIT_SECONDS
        is_limited = self.status == 429 or (self.status == 403 and b"rate limit" in self.body)
        return _RATE_LIMIT_SECONDS if is_limited else 0


class RestClient:
    """For any thread. GitHub's limits are per identity, so keep one client for each.

    A call waits out rate limits for up to `patience` seconds, and else fails with their `pause`.
    Writes go one at a time, `write_interval` seconds apart.
    """

    def __init__(
        self,
        api_url: str,
        credentials: Credentials,
        *,
        patience: float = 120,
        write_interval: float = 1,
        headers: Mapping[str, str] = {},
        timeout: float = _TIMEOUT_SECONDS,
    ) -> None:
        self.api_url = api_url.rstrip("/")
        self.credentials = credentials
        self.headers = headers  # for the API's own host, in place of the usual ones
        self._timeout = timeout
        self._patience = patience
        self._write_interval = write_interval
        self._writing = threading.Lock()
        self._next_write = self._limited_until = 0.0

    def get(self, path: str, **query: object) -> Any:
        return self.request("GET", f"{path}?{urlencode(query)}" if query else path).json

    def pages(self, path: str, key: str = "", **query: object) -> Iterator[Any]:
        """The items of a list, fetched as they are needed. `key` names a list in an object."""
        url = f"{path}?{urlencode({'per_page': 100} | query)}"
        while url:
            response = self.request("GET", url)
            yield from response.json[key] if key else response.json
            following = _NEXT_PAGE.search(response.headers.get("link", ""))
            url = following[1] if following else ""

    def post(self, path: str, body: object = None) -> Any:
        return self.request("POST", path, body).json

    def patch(self, path: str, body: object) -> Any:
        return self.request("PATCH", path, body).json

    def delete(self, path: str) -> None:
        self.request("DELETE", path)

    def request(self, method: str, path: str, body: object = None) -> RestResponse:
        """`path` starts with a slash, or is a URL that GitHub gave. Only success returns."""
        url = self.api_url + path if path.startswith("/") else path
        data = None if body is None else json.dumps(body).encode()
        if method == "GET" or not self._write_interval:
            return self._patiently(method, url, data)
        with self._writing:
            time.sleep(max(0, self._next_write - time.monotonic()))
            try:
                return self._patiently(method, url, data)
            finally:
                self._next_write = time.monotonic() + self._write_interval

    def _patiently(self, method: str, url: str, data: bytes | None) -> RestResponse:
        deadline = time.monotonic() + self._patience
        while True:
            if (pause := self._limited_until - time.monotonic()) > 0:
                if self._limited_until > deadline:
                    wait = f"asks for a pause of {pause:.0f} s"
                    raise GitHubError(f"the rate limit of {self.api_url} {wait}", 429, pause)
                time.sleep(pause)
            response = self._signed_in(method, url, data)
            if response.pause:
                self._limited_until = time.monotonic() + response.pause
            if 200 <= response.status < 300:
                return response
            if not (response.pause and response.status in (403, 429)):
                refusal = _refusal(method, response)
                raise GitHubError(refusal, response.status, response.pause, response.body)

    def _signed_in(self, method: str, url: str, data: bytes | None) -> RestResponse:
        response = self._redirected(method, url, data, token := self.credentials.token())
        if response.status == 401 and self.credentials.discard(token):
            return self._redirected(method, url, data, self.credentials.token())
        return response

    def _redirected(self, method: str, url: str, data: bytes | None, token: str) -> RestResponse:
        """A renamed repository redirects writes too, which urllib would turn into reads."""
        for _ in range(_MAX_REDIRECTS):
            is_own = urlsplit(url)[:2] == urlsplit(self.api_url)[:2]
            own = {**({"Authorization": f"Bearer {token}"} if token else {}), **self.headers}
            response = _exchange(method, url, data, own if is_own else {}, self._timeout)
            if response.status not in (301, 302, 303, 307, 308):
                break
            url = urljoin(url, response.headers.get("location", ""))
            if response.status == 303:
                method, data = "GET", None
        return response


def _exchange(
    method: str, url: str, data: bytes | None, more: Mapping[str, str], timeout: float
) -> RestResponse:
    headers = {
        "Accept": "application/vnd.github+json",
        "User-Agent": f"hotlap/{hotlap.__version__}",
        "X-GitHub-Api-Version": "2022-11-28",
        **more,
    }
    if data is not None:
        headers["Content-Type"] = "application/json"
    # With only these handlers, every status is an answer, and no redirect leads to a local file.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    try:
        request = urllib.request.Request(url, data, headers, method=method)
        with opener.open(request, timeout=timeout) as answer:
            named = {name.lower(): value for name, value in answer.headers.items()}
            return RestResponse(url, answer.status, named, answer.read())
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        raise GitHubError(f"cannot reach {url}: {cause}") from None


def _refusal(method: str, response: RestResponse) -> str:
    status = f"{response.status} {responses.get(response.status, '')}".strip()
    text = f"{method} {response.url} answered {status}"
    try:
        said = json.loads(response.body)
        details = " ".join(str(said[key]) for key in ("message", "errors") if key in said)
    except (ValueError, TypeError):
        details = ""
    if details and not status.endswith(details):
        text += f": {' '.join(details.split())[:300]}"
    needed = response.headers.get("x-accepted-github-permissions")
    return (
        f"{text}; it needs the permission {needed}" if needed and response.status == 403 else text
    )
