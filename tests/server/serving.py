"""A real `hotlap serve`, with a project's repository as its remote."""

import hashlib
import hmac
import json
import re
import textwrap
import uuid
from pathlib import Path

import httpx

from tests.project import job, wait_for

NAME = "example/widgets"
TOKEN = "an-admin-token-for-tests"
WEBHOOK_SECRET = "a-webhook-secret"


class Server:
    """`settings` come first in its file, and `repository` goes on in [[repositories]]."""

    def __init__(
        self, project, settings="", repository='forge = "github"\nstatuses = "none"', url=""
    ):
        self.project = project
        self.port = 0
        self.config = project.scratch / "server.toml"
        self.config.write_text(
            f'{textwrap.dedent(settings)}\n[[repositories]]\nname = "{NAME}"\n'
            f'url = "{url or project.root}"\nvars = {{ TRACE = "{project.trace_file}" }}\n'
            f"{textwrap.dedent(repository)}\n"
        )

    def start(self, host="127.0.0.1"):
        """After a stop, it comes back on the same port."""
        arguments = ("serve", "--host", host, "--port", self.port, "--config", self.config)
        self.process = self.project.start(*arguments, env={"HOTLAP_TOKEN": TOKEN})

        def address():
            assert self.process.poll() is None, self.output
            return re.search(r"serving at (\S+:(\d+))\n", self.output)

        self.url, self.port = wait_for(address).groups()
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        self.client_env = {"HOTLAP_SERVER": self.url, "HOTLAP_TOKEN": TOKEN}
        self.set_secret("HOTLAP_WEBHOOK_SECRET", WEBHOOK_SECRET)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """A second signal spares the wait for its jobs."""
        self.process.terminate()
        wait_for(lambda: self.process.poll() is not None or "Draining" in self.output)
        self.process.terminate()
        outcome = self.project.finish(self.process)
        assert outcome.status == 0, outcome.text

    @property
    def output(self):
        return "".join(Path(f"{self.process.output}.{end}").read_text() for end in ("out", "err"))

    def get(self, path, **query):
        return self.http.get(f"/api/v1/{path}", params=query).raise_for_status().json()

    def post(self, path, **body):
        answer = self.http.post(f"/api/v1/{path}", json=body)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def set_secret(self, name, value, environment=""):
        query = {"repository": NAME, "environment": environment}
        path = f"/api/v1/secrets/{name}"
        self.http.put(path, params=query, json={"value": value}).raise_for_status()

    def webhook(self, event, payload, key=None, secret=WEBHOOK_SECRET):
        """As GitHub's documentation describes it."""
        repository = {"full_name": NAME, "default_branch": "main"}
        body = json.dumps(
            {"repository": repository, "sender": {"login": "test"}} | payload
        ).encode()
        headers = {
            "Content-Type": "application/json",
            "X-GitHub-Event": event,
            "X-GitHub-Delivery": key or str(uuid.uuid4()),
            "X-Hub-Signature-256": "sha256="
            + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest(),
        }
        url = f"{self.url}/webhooks/github"
        return httpx.post(
            url, content=body, headers=headers, trust_env=False, timeout=60, verify=False
        )

    def deliver(self, event, payload):
        """The runs that it started."""
        key = str(uuid.uuid4())
        assert self.webhook(event, payload, key).status_code == 202

        def settled():
            receipts = self.get("deliveries")
            return [one for one in receipts if one["key"] == key and not one["is_pending"]]

        self.outcome = wait_for(settled)[0]["outcome"]
        return [int(run) for run in re.findall(r"started run (\d+)", self.outcome)]

    def push(self, message="Change files"):
        """Commits in the project, and gives the runs that this started."""
        project = self.project
        ref = project.git("symbolic-ref", "HEAD")
        before = project.git("for-each-ref", "--format=%(objectname)", ref) or "0" * 40
        after = project.commit(message)
        head = {"id": after, "message": message}
        return self.deliver(
            "push", {"ref": ref, "before": before, "after": after, "head_commit": head}
        )

    def run(self, run):
        return self.get(f"runs/{run}")

    def ended(self, run):
        return wait_for(lambda: (record := self.run(run))["conclusion"] and record)

    def waiting(self, run, words):
        """The run's entry in the queue, once its reason has these words."""
        return wait_for(
            lambda: [
                one for one in self.get("queue") if one["run"] == run and words in one["reason"]
            ]
        )[0]


def traces(on, words, **keys):
    """A workflow that checks out, and writes the words in the trace."""
    steps = f"- uses: actions/checkout@v4\n- run: |\n    echo {words} >> ${{{{ vars.TRACE }}}}"
    return job(steps, **keys).replace("on: push", f"on: {on}", 1)


def pull_request(head, home=NAME):
    sides = {
        "head": {"ref": "topic", "sha": head, "repo": {"full_name": home}},
        "base": {"ref": "main", "repo": {"full_name": NAME}},
    }
    return {
        "action": "opened",
        "number": 7,
        "pull_request": {"number": 7, "title": "A change"} | sides,
    }
