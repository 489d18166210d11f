"""The server as a GitHub App. Every request is checked against GitHub's OpenAPI description."""

import dataclasses

import pytest

from tests.github.stand_in import APP_ID, Seen
from tests.project import job, wait_for
from tests.server.hub import BOT
from tests.server.serving import pull_request, traces

FAILING = """
name: CI
on: push
jobs:
  lint:
    runs-on: self-hosted
    steps:
      - run: |
          echo lint >> ${{ vars.TRACE }}
          echo "::warning file=./a.py,line=3,col=2,title=Style::Too long"
          echo "::notice file=a.py,line=3,endLine=5,col=2::Spans lines"
  test:
    runs-on: self-hosted
    steps:
      - name: Run ``` @everyone
        run: |
          echo test ${{ github.triggering_actor }} >> ${{ vars.TRACE }}
          [ -e ${{ vars.TRACE }}.mended ] && exit
          echo "ModuleNotFoundError: No module named '${{ github.token }}'"
          exit 1
"""


@pytest.fixture(autouse=True)
def every_request_is_valid(hub, openapi):
    yield
    openapi.check(hub.seen)


def test_check_runs_show_the_cause_and_their_buttons_repeat_the_run(project, hub):
    project.workflow(FAILING)
    server = hub.serve("app")
    [run] = hub.push()
    [check] = hub.checks().values()
    assert (check["name"], check["head_sha"]) == ("hotlap / CI (push)", run["sha"])
    assert (check["conclusion"], check["details_url"]) == ("failure", f"{server.url}/runs/1")
    output = check["output"]
    assert output["title"] == "ModuleNotFoundError: No module named '***'"
    assert "````text\ntest, step Run ``` @everyone: import\n" in output["summary"]
    assert [tuple(one.values()) for one in output["annotations"]] == [
        (".github", 1, 1, "failure", "Process completed with exit code 1."),
        ("a.py", 3, 3, "warning", "Too long", "Style", 2, 2),
        ("a.py", 3, 5, "notice", "Spans lines"),
    ]

    (project.shared / "trace.mended").touch()
    created = {"action": "created", "check_run": check}
    assert server.webhook("check_run", created).json() == {"outcome": "ignored"}
    pressed = created | {"action": "rerequested", "sender": {"login": "presser"}}
    assert [server.webhook("check_run", pressed, "k").status_code for _ in range(2)] == [202, 200]
    server.ended(2)
    assert (sorted(project.trace[:2]), project.trace[2:]) == (
        ["lint", "test test"],
        ["test presser"],
    )
    assert hub.checks()[check["name"]]["conclusion"] == "success"

    suite = {"head_sha": run["sha"], "app": {"id": int(APP_ID)}}
    [whole] = hub.happen("check_suite", {"action": "rerequested", "check_suite": suite})
    assert (whole["attempt"], sorted(project.trace[3:])) == (3, ["lint", "test test"])
    hub.settle()
    assert {one["status"] for one in hub.check_runs} == {"completed"}
    assert not hub.happen("check_run", pressed | {"check_run": check | {"external_id": "99"}})
    assert not hub.requests("POST .*/statuses/.*")


@pytest.mark.parametrize(("file", "count"), [("many", 50), ("refused", 0)])
def test_the_verdict_arrives_whatever_the_annotations(project, hub, file, count):
    step = f"- run: seq -f '::error file={file}::%g' $((n += 10)) $((n + 8)); echo n=$n >> $GITHUB_ENV\n"
    project.workflow("name: CI\n" + job(step * 7 + "- run: exit 1"))
    hub.serve("app", 'statuses = "jobs"')
    hub.push()
    assert {
        name: (one["conclusion"], len(one["output"].get("annotations", ())))
        for name, one in hub.checks().items()
    } == {"hotlap / CI (push)": ("failure", 0), "hotlap / CI / a (push)": ("failure", count)}


def test_each_job_has_a_token_within_its_permissions_until_it_ends(project, hub):
    hold = "[run: 'echo $GITHUB_JOB ${{ github.token }} >> ${{ vars.TRACE }}']"
    asked = {
        "usual": "",
        "none": "permissions: {},",
        "some": "permissions: {pull-requests: write, contents: none, id-token: write},",
        "all": "permissions: write-all,",
    }
    jobs = (f"  {name}: {{{asked[name]} runs-on: self-hosted, steps: {hold}}}" for name in asked)
    project.workflow("on: [push, pull_request]\njobs:\n" + "\n".join(jobs))
    server = hub.serve("app", 'statuses = "none"')
    server.set_secret("GITHUB_TOKEN", "stored")
    [run] = hub.push()

    def granted():
        made = {one.answer["token"]: one.body for one in hub.requests("POST .*/access_tokens")}
        held = dict(line.split() for line in project.trace)
        assert all(made[token]["repositories"] == ["widgets"] for token in held.values())
        wait_for(lambda: hub.tokens.keys().isdisjoint(held.values()))
        return {name: made[token]["permissions"] for name, token in held.items()}

    assert granted() == {
        "usual": {"metadata": "read", "contents": "read"},
        "none": {"metadata": "read"},
        "some": {"metadata": "read", "pull_requests": "write"},
        "all": hub.permissions,
    }
    assert [note for one in run["jobs"] for note in one["notes"]] == [
        "its token lacks id-token: write, which the GitHub App does not have"
    ]

    head = hub.upload("refs/pull/7/head")["after"]
    [forks] = server.deliver("pull_request", pull_request(head, "stranger/widgets"))
    server.post(f"runs/{forks}/approve")
    server.ended(forks)
    assert granted()["all"] == dict.fromkeys(hub.permissions, "read")


def test_a_killed_servers_tokens_are_revoked_and_a_job_without_one_fails(project, hub):
    project.workflow(job("- run: echo ${{ github.token }} >> ${{ vars.TRACE }}; sleep 600"))
    server = hub.serve("app", 'statuses = "none"')
    [run] = server.deliver("push", hub.upload())
    [token] = wait_for(lambda: project.trace)
    server.kill()
    assert not any(token.encode() in one.read_bytes() for one in project.home.glob("history.*"))
    hub.installation = None
    [ended] = server.start().ended(run)["jobs"]
    wait_for(lambda: token not in hub.tokens)
    assert ended["conclusion"] == "failure"
    assert "no token: the GitHub App is not installed on example/widgets" in ended["reason"]
    wait_for(lambda: "App is not installed" in server.http.get("/workers").text)


def test_what_a_jobs_token_does_starts_only_what_it_dispatches(project, hub):
    project.workflow(traces("[push, repository_dispatch]", "$GITHUB_EVENT_NAME $GITHUB_ACTOR"))
    server = hub.serve("app", 'statuses = "none"')
    assert not hub.happen("push", hub.upload() | {"sender": {"login": BOT}})
    assert server.outcome == "what a job's token does starts no workflow"
    hub.happen("push", hub.upload() | {"sender": {"login": "other[bot]"}})
    hub.happen("repository_dispatch", {"sender": {"login": BOT}})
    assert project.trace == ["push other[bot]", f"repository_dispatch {BOT}"]


def test_a_request_that_github_does_not_describe_would_be_found(hub, openapi):
    body = {"name": "a", "head_sha": "b"}
    hub.seen.append(valid := Seen("POST", "/repos/a/b/check-runs", {}, body, "", 0))
    for change in (
        {"body": {"name": "a"}},
        {"body": body | {"conclusion": "error"}},
        {"body": body | {"output": {"title": "", "summary": "", "anotations": []}}},
        {"query": {"page": "1"}},
        {"method": "PUT"},
    ):
        assert openapi.faults(dataclasses.replace(valid, **change)), change
