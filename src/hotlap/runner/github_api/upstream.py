"""Passes a request on to the real API."""

import shutil
import urllib.error
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path

from hotlap.runner.github_api.call import ApiRefusal
from hotlap.runner.services.http import HttpResponse

_SECONDS = 60
_SENT = ("accept", "content-type", "user-agent", "x-github-api-version", "if-none-match", "range")
_RETURNED = ("content-type", "content-disposition", "content-range", "etag", "link", "retry-after")


def pass_on(
    request: urllib.request.Request,
    headers: Mapping[str, str],
    authorization: str,
    download: Path,
    urls: tuple[str, str],
) -> HttpResponse:
    """`urls` are the API's real one and the client's. The answer's links lead to the second,
    or the client would take the job's token to GitHub for the next page."""
    for name in headers.keys() & _SENT:
        request.add_header(name, headers[name])
    if authorization:  # A download is redirected to another host, which must not get it.
        request.add_unredirected_header("Authorization", authorization)
    try:
        try:
            answer = urllib.request.urlopen(request, timeout=_SECONDS)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer, download.open("wb") as file:
            shutil.copyfileobj(answer, file)
    except (OSError, HTTPException) as error:
        raise ApiRefusal(502, f"Hotlap cannot reach {urls[0]}: {error}") from None
    real, own = (f"{url}/" for url in urls)
    kept = {
        name.title(): value.replace(real, own)
        for name, value in answer.headers.items()
        if name.lower() in _RETURNED or name.lower().startswith(("x-ratelimit", "x-oauth"))
    }
    if not kept.get("Content-Type", "").startswith("application/json"):
        return HttpResponse(download, answer.status, kept)
    body = download.read_bytes().replace(f'"{real}'.encode(), f'"{own}'.encode())
    download.unlink()
    return HttpResponse(body, answer.status, kept)
