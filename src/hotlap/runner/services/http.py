"""A small HTTP server for one job. Each connection has a thread, and bodies stream to disk."""

import contextlib
import hmac
import io
import json
import re
import socket
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import h11

from hotlap.common.errors import HotlapError

_BLOCK = 1 << 20
_MAX_DOCUMENT = 8 << 20
_TWIRP_CODES = {400: "invalid_argument", 401: "unauthenticated", 403: "permission_denied",
                404: "not_found", 409: "already_exists"}  # fmt: skip


class HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class HttpRequest:
    parts: tuple[str, ...]  # what the route's groups matched
    query: dict[str, str]
    headers: dict[str, str]  # named in lower case
    body: Iterator[bytes]
    method: str
    target: str  # its path and query, as they were sent

    def document(self) -> bytes:
        data = b""
        for block in self.body:
            if len(data := data + block) > _MAX_DOCUMENT:
                raise HttpError(400, "the request is too large")
        return data

    def fields(self) -> dict[str, Any]:
        """Protobuf's JSON may spell a field in either of two ways. These are in snake case."""
        fields = json.loads(self.document())
        if not isinstance(fields, dict):
            raise HttpError(400, "the request is not a JSON object")
        return {re.sub(r"([A-Z])", r"_\1", key).lower(): value for key, value in fields.items()}


@dataclass(frozen=True)
class HttpResponse:
    body: dict[str, Any] | bytes | Path | None = None
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class HttpRoute:
    method: str
    path: str  # a regular expression
    answer: Callable[[HttpRequest], HttpResponse]
    needs_token: bool = True


class HttpServer:
    """Serves the connections that the event loop accepts, from any kind of socket."""

    def __init__(self, routes: list[HttpRoute], token: str) -> None:
        self.requests: list[tuple[str, str]] = []  # the method and path of each so far
        self._routes = routes
        self._authorization = f"Bearer {token}".encode()

    def accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            client = listener.accept()[0]
            client.setblocking(True)
            threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        """A client that goes away, or a job that ends meanwhile, loses only this transfer."""
        connection = _Connection(client)
        with client, contextlib.suppress(Exception):
            try:
                while head := connection.next_request():
                    body = connection.body()
                    response = self._answer(head, body)
                    for _ in body:  # The next request on this connection starts after it.
                        pass
                    connection.respond(response, with_body=head.method != b"HEAD")
            except h11.RemoteProtocolError as error:
                connection.respond(_refused(400, f"the request is malformed: {error}"))

    def _answer(self, head: h11.Request, body: Iterator[bytes]) -> HttpResponse:
        try:
            return self._route(head, body)
        except HttpError as error:
            return _refused(error.status, str(error))
        except (ValueError, KeyError, TypeError, HotlapError) as error:
            return _refused(400, f"the request is malformed: {error!r}")
        except OSError as error:
            return _refused(403, f"the file cannot be stored: {error.strerror}")

    def _route(self, head: h11.Request, body: Iterator[bytes]) -> HttpResponse:
        url, method = urlsplit(head.target.decode()), head.method.decode().replace("HEAD", "GET")
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        self.requests.append((method, url.path))
        for route in self._routes:
            if route.method == method and (match := re.fullmatch(route.path, url.path)):
                given = headers.get("authorization", "").encode()
                if route.needs_token and not hmac.compare_digest(given, self._authorization):
                    raise HttpError(401, "the job's token is missing or wrong")
                query = dict(parse_qsl(url.query))
                sent = (method, head.target.decode())
                return route.answer(HttpRequest(match.groups(), query, headers, body, *sent))
        served = "Hotlap serves caches and v4 artifacts"
        raise HttpError(404, f"{served}, and has no {method} {url.path}")


class _Connection:
    """Joins h11, which does no I/O, to a blocking socket."""

    def __init__(self, client: socket.socket) -> None:
        self._client = client
        self._http = h11.Connection(h11.SERVER)

    def next_request(self) -> h11.Request | None:
        if self._http.our_state is h11.DONE:
            self._http.start_next_cycle()
        event = None if self._http.our_state is h11.MUST_CLOSE else self._next_event()
        return event if isinstance(event, h11.Request) else None

    def body(self) -> Iterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := self._next_event(), h11.Data):
            yield event.data

    def respond(self, response: HttpResponse, *, with_body: bool = True) -> None:
        body, status = response.body, HTTPStatus(response.status)
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        data = body if isinstance(body, bytes) else b""
        length = body.stat().st_size if isinstance(body, Path) else len(data)
        usual = {"Content-Type": "application/json", "Content-Length": str(length)}
        headers = list((usual | response.headers).items())
        self._send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
        with body.open("rb") if isinstance(body, Path) else io.BytesIO(data) as source:
            while with_body and (block := source.read(_BLOCK)):
                self._send(h11.Data(block))
        self._send(h11.EndOfMessage())

    def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self._client.recv(_BLOCK))
        return event

    def _send(self, event: h11.Event) -> None:
        self._client.sendall(self._http.send(event) or b"")


def _refused(status: int, message: str) -> HttpResponse:
    return HttpResponse({"code": _TWIRP_CODES[status], "msg": message, "message": message}, status)
