"""A project with a pull request, and a server on loopback that stands in for the real GitHub."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers = {}  # by path: the status, the headers and the body
        self.seen = []  # the method, the path and the Authorization header


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers["Authorization"]))
        status, headers, body = self.server.answers.get(self.path, (404, {}, {"message": "No"}))
        data = json.dumps(body).encode()
        self.send_response(status)
        for one in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **headers,
        }.items():
            self.send_header(*one)
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def stand_in():
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def branch(project, stand_in):
    """On a branch with one commit and an uncommitted file. Its remote is the stand-in."""
    project.git("remote", "set-url", "origin", f"{stand_in.url}/example/widgets.git")
    project.write(".gitignore", ".github\n")
    project.write("README.md", "one\ntwo\n")
    project.write("old name.py", "".join(f"line {n}\n" for n in range(20)))
    project.write("gone", "gone\n")
    project.base = project.commit("Start")
    project.git("tag", "-am", "First", "v1")
    project.git("checkout", "-qb", "fix/typo")
    project.write("README.md", "one\n2\n+3\n")
    project.write("src/é.bin", b"\0\1\n")
    project.git("mv", "old name.py", "src/new.py")
    project.git("rm", "-q", "gone")
    project.head = project.commit("Mend a typo\n\nAt length.")
    project.write("unsaved", "x")
    return project
