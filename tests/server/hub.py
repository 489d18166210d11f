"""A stand-in for GitHub that hosts the server's repository: git over HTTP, statuses, check runs,
pull requests and the manifest flow. It is written from GitHub's documentation."""

import base64
import json
import subprocess
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.github.stand_in import APP_ID, PERSONAL_TOKEN, GitHub, Handler, app_pem
from tests.project import wait_for
from tests.server.serving import NAME, Server

BOT = "hotlap-for-example[bot]"
APP_WEBHOOK_SECRET = "made-by-github"


class Hub(GitHub):
    def __init__(self, project):
        super().__init__(_Handler)
        self.project = project
        self.folder = project.scratch / "hub" / NAME
        project.git("init", "-q", "--bare", "-b", "main", self.folder)
        self.git("config", "uploadpack.allowAnySHA1InWant", "true")
        self.permissions |= {"pull_requests": "write"}
        self.check_runs, self.pulls, self.activity, self.manifests = [], [], [], []
        own = f"/repos/{NAME}"
        self.route("GET /app", "app")(lambda _: (200, {"slug": BOT.removesuffix("[bot]")}))
        self.route(f"POST {own}/statuses/.+")(lambda _: (201, {}))
        self.route(f"POST {own}/check-runs")(self._create_check_run)
        self.route(rf"PATCH {own}/check-runs/(\d+)")(self._update_check_run)
        self.route(f"GET {own}/pulls")(self._list_pulls)
        self.route(f"GET {own}/activity")(lambda _: (200, self.activity))
        self.route("POST /app-manifests/one-time/conversions", "anyone")(self._convert)

    def serve(self, login, repository="", settings=""):
        """Starts a server that signs in with "token", as an "app", or with nothing."""
        url, repository = f"{self.url}/{NAME}", f'forge = "github"\n{repository}'
        server = self.server = Server(self.project, settings, repository, url).start()
        if login == "app":
            server.set_secret("HOTLAP_APP_ID", APP_ID)
            server.set_secret("HOTLAP_APP_KEY", app_pem())
        elif login == "token":
            server.set_secret("HOTLAP_FORGE_TOKEN", PERSONAL_TOKEN)
        return server

    def git(self, *arguments):
        return self.project.git("--git-dir", self.folder, *arguments)

    def upload(self, ref="refs/heads/main", commit=None):
        """Pushes a commit, by default a new one, and gives the payload. No webhook is sent."""
        before = self.git("for-each-ref", "--format=%(objectname)", ref) or "0" * 40
        after = commit or self.project.commit()
        self.project.git("push", "-qf", self.folder, f"{after}:{ref}")
        return {"ref": ref, "before": before, "after": after}

    def push(self, ref="refs/heads/main", commit=None):
        """The runs that it started, once they have ended."""
        return self.happen("push", self.upload(ref, commit))

    def happen(self, event, payload):
        return [self.server.ended(run) for run in self.server.deliver(event, payload)]

    def settle(self):
        wait_for(lambda: "hotlap_statuses_unsent 0" in self.server.http.get("/metrics").text)

    def statuses(self, sha):
        """By name, the states that it has had."""
        self.settle()
        states = {}
        for one in self.requests(f"POST /repos/{NAME}/statuses/{sha}"):
            states.setdefault(one.body["context"], []).append(one.body["state"])
        return states

    def checks(self):
        """The latest check run of each name."""
        self.settle()
        return {one["name"]: one for one in self.check_runs}

    def _create_check_run(self, request):
        self.check_runs.append({"id": len(self.check_runs) + 1, "app": {"id": int(APP_ID)}})
        if (answer := self._update_check_run(request, len(self.check_runs)))[0] != 200:
            self.check_runs.pop()
        return answer

    def _update_check_run(self, request, number):
        check_run = self.check_runs[int(number) - 1]
        if check_run.get("status") == "completed":
            return 422, {"message": "A completed check run cannot be reopened"}
        for one in request.body["output"].get("annotations", ()):
            has_stray_column = "start_column" in one and one["start_line"] != one["end_line"]
            if has_stray_column or one["path"] == "refused":
                return 422, {"message": "Validation Failed"}
        check_run |= request.body
        return 200, check_run

    def _list_pulls(self, request):
        pulls = [one for one in self.pulls if request.query["state"] in ("all", one["state"])]
        return 200, sorted(pulls, key=lambda one: one["updated_at"], reverse=True)

    def _convert(self, _):
        app = {"id": int(APP_ID), "html_url": f"{self.url}/apps/hotlap-for-example"}
        return 201, app | {"pem": app_pem(), "webhook_secret": APP_WEBHOOK_SECRET}


class _Handler(Handler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path.startswith("/api/"):
            return super().do_GET()
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if url.path.startswith(f"/{NAME}"):
            return self._serve_git(url, data)
        if not url.path.endswith("/settings/apps/new"):
            return self.reply(200, b"<h1>Install</h1>", {"Content-Type": "text/html"})
        manifest = json.loads(dict(parse_qsl(data.decode()))["manifest"])
        self.server.manifests.append((url.path, manifest))
        back = f"{manifest['redirect_url']}?{urlencode({'code': 'one-time'})}&{url.query}"
        button = f'<a href="{back}">Create GitHub App</a>'
        return self.reply(200, button.encode(), {"Content-Type": "text/html"})

    do_POST = do_GET

    def _serve_git(self, url, data):
        hub, login = self.server, self.headers.get("Authorization", "").partition(" ")[2]
        token = base64.b64decode(login).decode().partition(":")[2]
        if token != PERSONAL_TOKEN and token not in hub.tokens:
            return self.reply(401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'})
        level = hub.tokens[token]["permissions"].get("contents") if token in hub.tokens else "write"
        if level is None or ("receive-pack" in self.path and level != "write"):
            return self.reply(403, b"Permission denied", {"Content-Type": "text/plain"})
        env = hub.project.env | {
            "GIT_PROJECT_ROOT": str(hub.folder.parents[1]),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path.replace(".git/", "/"),
            "QUERY_STRING": url.query,
            "REMOTE_USER": "someone",
        }
        backend = ["git", "http-backend"]
        done = subprocess.run(backend, input=data, env=env, capture_output=True, check=False)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        return self.reply(200, body, dict(line.split(": ") for line in head.decode().splitlines()))
