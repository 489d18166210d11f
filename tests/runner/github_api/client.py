"""Makes requests from inside a job, and brings the answers back through the trace."""

import json
import sys
import textwrap
from types import SimpleNamespace

from tests.project import job

_SCRIPT = """
import json, os, urllib.error, urllib.request
first = last = None
for line, body, headers in json.loads(os.environ["REQUESTS"]):
    method, path = line.replace("<id>", str(last)).replace("<first>", str(first)).split(" ")
    path = "/repos/example/widgets/" + path if path[:1] != "/" else path
    headers = {"Authorization": "Bearer " + os.environ["TOKEN"], **headers}
    data = None if body is None else (body if isinstance(body, str) else json.dumps(body)).encode()
    request = urllib.request.Request(os.environ["GITHUB_API_URL"] + path, data, headers, method=method)
    try:
        answer = urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        answer = error
    body = answer.read().decode("latin-1")
    body = json.loads(body) if body and "json" in answer.headers["Content-Type"] else body
    last = body.get("id", last) if method == "POST" and isinstance(body, dict) else last
    first = first or last
    with open(os.environ["TRACE"], "a") as trace:
        print(json.dumps({"status": answer.status, "link": answer.headers["Link"], "body": body}), file=trace)
"""


def step(*requests):
    """A request is "METHOD path", or that with a body and headers.

    <id> is that of the last POST, and <first> that of the first.
    """
    listed = [(one, None, {}) if isinstance(one, str) else (*one, {})[:3] for one in requests]
    env = {"TOKEN": "${{ github.token }}", "REQUESTS": json.dumps(listed, indent=0)}
    keys = {"shell": f"{sys.executable} {{0}}", "env": env, "run": textwrap.dedent(_SCRIPT)}
    return f"- {json.dumps(keys)}\n"


def on_pull_request(project, steps, *flags, status=0, **keys):
    project.workflow(job(steps, **keys).replace("on: push", "on: pull_request"))
    return project.run("pull_request", *flags, status=status)


def answers(outcome):
    return [SimpleNamespace(**json.loads(line)) for line in outcome.trace]


def ask(project, *requests, flags=(), **keys):
    return answers(on_pull_request(project, step(*requests), *flags, **keys))


def notes(project):
    return "\n".join(note for one in project.last_run()["jobs"] for note in one["notes"])
