"""A stand-in for GitHub's REST API on loopback, written from its documentation.

It knows one App and its installation. A test adds routes with `@github.route("GET /path/(.+)")`,
and puts answers that are to come first in `troubles`.
"""

import base64
import functools
import json
import re
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

APP_ID = "4242"
PERSONAL_TOKEN = "ghp_personal"
_LEVELS = ["none", "read", "write"]


@functools.cache
def _app_key():
    return rsa.generate_private_key(65537, 2048)


def app_pem():
    """In the format in which GitHub gives it."""
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL)
    return _app_key().private_bytes(*form, serialization.NoEncryption()).decode()


@dataclass
class Seen:
    method: str
    path: str  # without /api/v3
    query: dict
    body: object
    token: str
    time: float
    status: int = 0
    answer: object = None


class GitHub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.api_url = f"{self.url}/api/v3"
        self.seen, self.troubles, self.routes = [], [], {}
        self.installation = 1  # None once it is uninstalled
        self.permissions = {"metadata": "read", "contents": "write", "checks": "write"}
        self.token_seconds = 3600
        self.tokens = {}  # the installation tokens that are valid, with what each was limited to
        self.route("GET /(?:repos/[^/]+|orgs)/[^/]+/installation", "app")(self._installation)
        self.route(r"POST /app/installations/(\d+)/access_tokens", "app")(self._create_token)
        self.route("DELETE /installation/token")(self._revoke_token)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def route(self, pattern, caller="token"):
        """The function gets the request and the groups, and gives (status, body[, headers])."""
        return lambda function: self.routes.update({pattern: (caller, function)})

    def requests(self, pattern):
        return [one for one in self.seen if re.fullmatch(pattern, f"{one.method} {one.path}")]

    def answer(self, request):
        if self.troubles:
            return self.troubles.pop(0)
        callers = {
            "anyone": lambda _: True,
            "app": _is_apps_jwt,
            "token": lambda token: token == PERSONAL_TOKEN or token in self.tokens,
        }
        for pattern, (caller, function) in self.routes.items():
            if match := re.fullmatch(pattern, f"{request.method} {request.path}"):
                if not callers[caller](request.token):
                    return 401, {"message": "Bad credentials"}
                return function(request, *match.groups())
        return 404, {"message": "Not Found"}

    def _installation(self, _):
        if self.installation is None:
            return 404, {"message": "Not Found"}
        return 200, {"id": self.installation, "permissions": self.permissions}

    def _create_token(self, request, installation):
        if int(installation) != self.installation:
            return 404, {"message": "Not Found"}
        for name, level in request.body.get("permissions", {}).items():
            if _LEVELS.index(level) > _LEVELS.index(self.permissions.get(name, "none")):
                return 422, {"message": "The permissions requested are not granted."}
        token = f"ghs_{time.monotonic_ns()}"
        self.tokens[token] = {"permissions": self.permissions} | request.body
        expires = datetime.fromtimestamp(time.time() + self.token_seconds, UTC)
        return 201, {"token": token, "expires_at": f"{expires:%Y-%m-%dT%H:%M:%SZ}"}

    def _revoke_token(self, request):
        del self.tokens[request.token]
        return 204, None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").partition(" ")[2]
        path, query = url.path.removeprefix("/api/v3"), dict(parse_qsl(url.query))
        request = Seen(self.command, path, query, json.loads(data or "null"), token, time.time())
        request.status, body, *headers = self.server.answer(request)
        request.answer = body
        self.server.seen.append(request)
        self.reply(request.status, b"" if body is None else json.dumps(body).encode(), *headers)

    do_POST = do_PATCH = do_PUT = do_DELETE = do_GET

    def reply(self, status, data, headers=None):
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def _is_apps_jwt(token):
    try:
        header, claims, signature = (base64.urlsafe_b64decode(f"{p}==") for p in token.split("."))
        signed = token.rpartition(".")[0].encode()
        _app_key().public_key().verify(signature, signed, padding.PKCS1v15(), hashes.SHA256())
    except (ValueError, InvalidSignature):
        return False
    claims, now = json.loads(claims), time.time()
    is_current = claims["iat"] <= now < claims["exp"] <= now + 600
    return json.loads(header)["alg"] == "RS256" and str(claims["iss"]) == APP_ID and is_current
