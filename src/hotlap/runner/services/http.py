"""A small HTTP server for one job. Each connection has a thread, and bodies stream to disk."""

import asyncio
import contextlib
import hmac
import json
import os
import re
import socket
import socketserver
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

from hotlap.common.errors import HotlapError

T = TypeVar("T")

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
    body: dict[str, Any] | Path | None = None
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class HttpRoute:
    method: str
    path: str  # a regular expression
    answer: Callable[[HttpRequest], HttpResponse]
    needs_token: bool = True


class EventLoopBridge:
    """Lets the server's threads call the job's storage, which lives on the event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()


class HttpServer(socketserver.ThreadingMixIn, socketserver.BaseServer):
    """Serves the connections that the event loop accepts, from any kind of socket."""

    daemon_threads = True

    def __init__(self, routes: list[HttpRoute], token: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.routes = routes
        self.token = token

    def accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            connection = listener.accept()[0]
            connection.setblocking(True)
            self.process_request(connection, ("127.0.0.1", 0))

    def close_request(self, request: Any) -> None:
        request.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that goes away has lost only its own upload."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: HttpServer

    def log_message(self, *_: Any) -> None:
        pass

    def _serve(self) -> None:
        body = self._body()
        try:
            response = self._answer(body)
        except HttpError as refusal:
            response = _refused(refusal.status, str(refusal))
        except (ValueError, KeyError, TypeError, HotlapError) as error:
            response = _refused(400, f"the request is malformed: {error!r}")
        except OSError as error:
            response = _refused(403, f"the file cannot be stored: {error.strerror}")
        for _ in body:  # The next request on this connection starts after it.
            pass
        self._send(response)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = _serve

    def _answer(self, body: Iterator[bytes]) -> HttpResponse:
        url, method = urlsplit(self.path), self.command.replace("HEAD", "GET")
        for route in self.server.routes:
            if route.method == method and (match := re.fullmatch(route.path, url.path)):
                given = self.headers.get("Authorization", "").encode()
                if route.needs_token and not hmac.compare_digest(
                    given, f"Bearer {self.server.token}".encode()
                ):
                    raise HttpError(401, "the job's token is missing or wrong")
                headers = {name.lower(): value for name, value in self.headers.items()}
                return route.answer(
                    HttpRequest(match.groups(), dict(parse_qsl(url.query)), headers, body)
                )
        raise HttpError(
            404, f"Hotlap serves caches and v4 artifacts, and has no {method} {url.path}"
        )

    def _body(self) -> Iterator[bytes]:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            yield from self._read(int(self.headers.get("Content-Length", 0)))
            return
        while length := int(self.rfile.readline(100).split(b";")[0], 16):
            yield from self._read(length)
            self.rfile.readline(100)
        while self.rfile.readline(1000).strip():
            pass

    def _read(self, length: int) -> Iterator[bytes]:
        while length > 0:
            block = self.rfile.read(min(length, _BLOCK))
            if not block:
                raise HttpError(400, "the request was cut off")
            length -= len(block)
            yield block

    def _send(self, response: HttpResponse) -> None:
        body, data = response.body, b""
        if isinstance(body, dict):
            data = json.dumps(body).encode()
        self.send_response(response.status)
        length = os.path.getsize(body) if isinstance(body, Path) else len(data)
        headers = {"Content-Type": "application/json", "Content-Length": str(length)}
        for name, value in (headers | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if isinstance(body, Path):
            with body.open("rb") as file:
                self.connection.sendfile(file)
        else:
            self.wfile.write(data)


def _refused(status: int, message: str) -> HttpResponse:
    return HttpResponse({"code": _TWIRP_CODES[status], "msg": message, "message": message}, status)
