"""Results go back to a real Gitea, and to a stand-in for GitHub that follows its documentation."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from hotlap.store.database import Database
from hotlap.store.server.deliveries import Cursors
from tests.project import needs, wait_for
from tests.server.gitea import PASSWORD, USER, gitea
from tests.server.serving import NAME, WEBHOOK_SECRET, Server, traces


@needs("gitea")
@pytest.mark.slow
def test_a_real_gitea_starts_runs_and_shows_their_results(project):
    waits = "      - run: until [ -e go ]; do sleep 0.05; done\n"
    on_push = "{push: {branches: [main]}}\nconcurrency: {group: one, cancel-in-progress: true}"
    project.workflow("name: CI\n" + traces(on_push, "push $GITHUB_SHA") + waits, "push.yml")
    project.workflow(
        "name: Review\n" + traces("pull_request", "${{ github.event.action }} $(ls | xargs)"),
        "pull.yml",
    )
    with gitea() as (url, api):
        api.post("user/repos", json={"name": "widgets", "private": True}).raise_for_status()
        server = Server(project, url=f"{url}/{NAME}.git", repository='forge = "gitea"').start()
        server.set_secret("HOTLAP_FORGE_TOKEN", api.headers["Authorization"].split()[1])
        target = {
            "url": f"{server.url}/webhooks/gitea",
            "content_type": "json",
            "secret": WEBHOOK_SECRET,
        }
        hook = {
            "type": "gitea",
            "active": True,
            "events": ["push", "pull_request"],
            "config": target,
        }
        api.post(f"repos/{NAME}/hooks", json=hook).raise_for_status()

        def push(file, to="HEAD"):
            project.write(file, "")
            sha = project.commit()
            project.git(
                "push", "-q", url.replace("//", f"//{USER}:{PASSWORD}@") + f"/{NAME}.git", to
            )
            return sha

        def shown(sha, state):
            statuses = api.get(f"repos/{NAME}/commits/{sha}/status").json()["statuses"] or []
            return [
                (one["context"], one["target_url"]) for one in statuses if one["status"] == state
            ]

        first = push("a")
        wait_for(lambda: shown(first, "pending") and project.trace)
        second = push("go")
        assert wait_for(lambda: shown(first, "error")) == [
            ("hotlap / CI (push)", f"{server.url}/runs/1")
        ]
        assert wait_for(lambda: shown(second, "success")) == [
            ("hotlap / CI (push)", f"{server.url}/runs/2")
        ]
        assert server.run(1)["conclusion"] == "cancelled"

        project.git("switch", "-qc", "topic", first)
        head = push("b")
        wait_for(
            lambda: (
                api.post(
                    f"repos/{NAME}/pulls", json={"base": "main", "head": "topic", "title": "B"}
                ).is_success
            )
        )
        assert wait_for(lambda: shown(head, "success"))[0][0] == "hotlap / Review (pull_request)"
        later = push("c")
        wait_for(lambda: shown(later, "success"))

        wait_for(Cursors(Database(project.home), NAME, "pull").all)
        server.kill()
        missed = push("cc")
        wait_for(lambda: api.get(f"repos/{NAME}/pulls").json()[0]["head"]["sha"] == missed)
        server.start()
        wait_for(lambda: shown(missed, "success"))

        push("d", to="HEAD:refs/for/main/idea")  # Anyone who can read the repository may do this.
        assert wait_for(lambda: server.get("queue"))[0]["reason"].endswith("comes from a fork")
    assert project.trace == [
        f"push {first}",
        f"push {second}",
        "opened a b go",
        "synchronize a b c go",
        "synchronize a b c cc go",
    ]


class GitHub(BaseHTTPRequestHandler):
    def do_POST(self):
        status = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        code, headers = self.server.troubles.pop(0) if self.server.troubles else (201, {})
        if self.path.endswith(getattr(self.server, "lost_commit", "none")):
            code = 404
        elif self.headers["Authorization"] != "Bearer own-token":
            code = 401
        elif (
            len(status["description"]) > 140
            or max(status["description"] + status["context"]) > "\uffff"
        ):
            code = 422
        self.server.requests.append((time.time(), code, self.path, status))
        self.send_response(code)
        for name, value in (headers | {"Content-Length": "0"}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def test_statuses_outlast_an_outage_a_rate_limit_and_a_restart(project):
    project.workflow(
        "name: CI 🚀\n"
        + traces("push", "", name=f"'{'x' * 90}'", needs="b")
        + "  b: {runs-on: self-hosted, steps: [run: exit 1]}"
    )
    with HTTPServer(("127.0.0.1", 0), GitHub) as github:
        github.requests, github.troubles = [], [(503, {})] * 1000
        threading.Thread(target=github.serve_forever, daemon=True).start()
        repository = f'forge = "github"\napi-url = "http://127.0.0.1:{github.server_port}"\nstatuses = "jobs"'
        server = Server(project, '[server]\nurl = "https://ci.example.org/"', repository).start()
        server.set_secret("HOTLAP_FORGE_TOKEN", "own-token")
        server.ended(*server.push())
        wait_for(lambda: github.requests)
        server.kill()
        github.requests, github.troubles = [], [(403, {"retry-after": "2"})]
        server.start()
        wait_for(lambda: len(github.requests) == 4)
        github.shutdown()

    (refused, *_), (retried, *_) = github.requests[:2]
    assert retried - refused >= 2
    assert {path for *_, path, _ in github.requests} == {
        f"/repos/{NAME}/statuses/{project.git('rev-parse', 'HEAD')}"
    }
    assert sorted(
        (one["context"], one["state"], one["target_url"])
        for _, code, _, one in github.requests
        if code == 201
    ) == [
        ("hotlap / CI (push)", "failure", "https://ci.example.org/runs/1"),
        ("hotlap / CI / b (push)", "failure", "https://ci.example.org/runs/1/jobs/1"),
        (f"hotlap / CI / {'x' * 90} (push)", "success", "https://ci.example.org/runs/1/jobs/2"),
    ]


def test_a_status_that_is_never_taken_holds_up_no_other_and_is_shown(project):
    project.workflow("on: push\njobs: 3")
    with HTTPServer(("127.0.0.1", 0), GitHub) as github:
        github.requests, github.troubles, github.lost_commit = [], [], project.commit()
        threading.Thread(target=github.serve_forever, daemon=True).start()
        api = f'forge = "github"\napi-url = "http://127.0.0.1:{github.server_port}"'
        server = Server(project, repository=api).start()
        with pytest.raises(httpx.HTTPStatusError, match="400"):
            server.set_secret("HOTLAP_FORGE_TOKEN", "own\u2011token")
        server.set_secret("HOTLAP_FORGE_TOKEN", " own-token\r\n")
        server.deliver("push", {"ref": "refs/heads/main", "after": github.lost_commit})
        server.push()
        wait_for(lambda: 201 in [code for _, code, *_ in github.requests])
        wait_for(lambda: "answered 404 Not Found; check that" in server.http.get("/workers").text)
        github.shutdown()
