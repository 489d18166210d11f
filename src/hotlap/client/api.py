"""Calls a server's API from the command line. It needs none of the server's extras."""

import http.client
import json
import os
import re
import urllib.error
import urllib.request
from typing import IO, Any

from hotlap.common.errors import HotlapError

_TIMEOUT_SECONDS = 600  # The server may be indexing a repository's whole history.


class Unavailable(HotlapError):
    """The server did not answer. It may later."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The token would go along, wherever one led."""

    def redirect_request(self, *_: object) -> None:
        return None


class ApiClient:
    def __init__(self, url: str | None) -> None:
        self.url = (url or os.environ.get("HOTLAP_SERVER", "")).rstrip("/")
        self._token = os.environ.get("HOTLAP_TOKEN", "").strip()
        if not re.fullmatch(r"https?://[!-~]+", self.url):
            raise HotlapError("name the server with --server or HOTLAP_SERVER, as https://HOST")
        if not re.fullmatch(r"[!-~]+", self._token):
            raise HotlapError(f"set HOTLAP_TOKEN to an admin token of {self.url}")

    def call(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        return json.loads(self.send(method, path, data, "application/json") or "null")

    def send(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] | None,
        kind: str = "application/octet-stream",
    ) -> bytes:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        request = urllib.request.Request(f"{self.url}/api/v1/{path}", body, headers, method=method)
        opener = urllib.request.build_opener(_NoRedirects)
        try:
            with opener.open(request, timeout=_TIMEOUT_SECONDS) as answer:
                return bytes(answer.read())
        except urllib.error.HTTPError as refusal:
            error = Unavailable if refusal.code in (502, 503, 504) else HotlapError
            raise error(_detail(refusal)) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise Unavailable(f"cannot reach {self.url}: {cause}") from None


def _detail(refusal: urllib.error.HTTPError) -> str:
    try:
        return str(json.load(refusal)["detail"])
    except (OSError, ValueError, KeyError, TypeError):
        return f"{refusal.url} answered {refusal.code} {refusal.reason}"
