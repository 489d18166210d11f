"""A JSON server on loopback, whose routes are methods, and whose faults a test can choose."""

import contextlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def __str__(self):
        return f"{self.method} {self.path}"


@dataclass
class Refusal(Exception):
    """With the status 0, the connection is closed instead."""

    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


def route(pattern):
    """`pattern` matches "METHOD /path". Its groups become arguments."""

    def mark(method):
        method.pattern = pattern
        return method

    return mark


class LoopbackServer:
    """Routes run one at a time, under `changed`. They give a body, or a status and a body."""

    def __init__(self):
        self.changed = threading.Condition()
        self.requests = []
        self.before = lambda request: None  # Either may raise a Refusal.
        self.after = lambda request: None
        members = (getattr(type(self), name) for name in dir(type(self)))
        self._routes = [one for one in members if hasattr(one, "pattern")]
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        self._server.socket.listen(128)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def wait(self, condition, seconds=120):
        with self.changed:
            value = self.changed.wait_for(condition, seconds)
        assert value, "the condition never came true"
        return value

    def _answer(self, request):
        with self.changed:
            self.requests.append(request)
            self.changed.notify_all()
            try:
                self.before(request)
                answer = self._route(request)
                self.after(request)
                return *(answer if isinstance(answer, tuple) else (200, answer)), {}
            except Refusal as refusal:
                return refusal.status, refusal.body, refusal.headers
            finally:
                self.changed.notify_all()

    def _route(self, request):
        for method in self._routes:
            if found := re.fullmatch(method.pattern, str(request)):
                return method(self, request, *found.groups())
        raise Refusal(404, {"message": "Not Found"})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        parts = urlsplit(self.path)
        query = dict(parse_qsl(parts.query))
        request = Request(self.command, parts.path, query, self.headers, self._body())
        status, body, headers = self.server.answer(request)
        if not status:
            self.close_connection = True
            return
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        self.send_response(status)
        own = {"Content-Type": "application/json", "Content-Length": len(data or b"")}
        for name, value in (own | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data or b"")

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass
