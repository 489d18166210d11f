"""What starts runs on the server. GitHub's side is played by the tests, after its documentation."""

import hashlib
import hmac
import json
import textwrap
from datetime import UTC, datetime
from urllib.parse import urlencode

import httpx
import pytest

from hotlap.server.triggers.schedules import fire_due, last_due
from hotlap.store.database import Database
from hotlap.store.server.deliveries import Cursors, Inbox
from hotlap.workflow.model import Schedule
from hotlap.workflow.parser import parse_workflow
from tests.project import wait_for
from tests.server.serving import NAME, WEBHOOK_SECRET, Server, pull_request, traces


def test_a_push_runs_its_own_commits_workflows_once_and_only_if_signed(project):
    project.workflow(traces("{push: {paths: ['src/**']}}", "old $GITHUB_SHA $(cat src/a)"))
    project.write("src/a", "1")
    first = project.commit()
    project.workflow(traces("{push: {paths: ['src/**']}}", "new"))
    second = project.commit()
    server = Server(project).start()
    push = {"ref": "refs/heads/main", "before": "0" * 40, "after": first}

    assert server.webhook("push", push, secret="wrong").status_code == 401
    assert (
        httpx.post(f"{server.url}/webhooks/github", json=push, trust_env=False).status_code == 401
    )
    assert server.webhook("push", push | {"repository": {"full_name": "a/b"}}).status_code == 403
    assert server.webhook("ping", {}).json() == {"outcome": "ignored"}
    assert [server.webhook("push", push, "same").status_code for _ in range(2)] == [202, 200]
    assert server.deliver("push", push | {"before": first, "after": second}) == []
    assert "no changed file passes paths: src/**" in server.outcome
    assert server.deliver("push", push | {"after": "1" * 40}) == []
    assert "has no commit" in server.outcome
    assert server.deliver("push", push | {"after": "--help", "ref": 7}) == []
    project.write("src/a", "2")
    assert server.push("Tidy up [skip ci]") == []

    [run] = server.get("runs")
    assert server.ended(run["id"])["conclusion"] == "success"
    assert project.trace == [f"old {first} 1"]


def test_a_form_encoded_webhook_and_a_broken_workflow(project):
    project.workflow("on: push\njobs:\n  a:\n    steps: 3\n")
    server = Server(project).start()
    push = {"ref": "refs/heads/main", "after": project.commit(), "repository": {"full_name": NAME}}
    body = urlencode({"payload": json.dumps(push)}).encode()
    headers = {
        "Content-Type": "application/x-www-form-urlencoded",
        "X-GitHub-Event": "push",
        "X-GitHub-Delivery": "1",
        "X-Hub-Signature-256": f"sha256={hmac.digest(WEBHOOK_SECRET.encode(), body, hashlib.sha256).hex()}",
    }
    assert server.http.post("/webhooks/github", content=body, headers=headers).status_code == 202
    [run] = wait_for(lambda: server.get("runs"))
    assert (run["conclusion"], run["reason"][:26]) == ("failure", ".github/workflows/w.yml:4:")


def test_pull_requests_run_on_their_merge_commit(project):
    project.workflow(
        traces(
            "{pull_request: {paths: [theirs]}}",
            "$GITHUB_REF $(ls | xargs) $(git log -1 --format=%s)",
        )
    )
    project.workflow(
        traces("pull_request_target", "target $GITHUB_REF $(ls | xargs)"), "target.yml"
    )
    project.workflow(traces("merge_group", "queue $GITHUB_REF_NAME"), "queue.yml")
    project.commit()
    project.git("switch", "-qc", "topic")
    project.write("theirs", "1")
    head = project.commit()
    project.git("switch", "-q", "main")
    project.write("ours", "1")
    base = project.commit()
    server = Server(project).start()

    runs = server.deliver("pull_request", pull_request(head))
    group = {
        "head_sha": head,
        "head_ref": "refs/heads/gh-readonly-queue/main/pr-7",
        "base_ref": "refs/heads/main",
    }
    runs += server.deliver("merge_group", {"action": "checks_requested", "merge_group": group})
    assert [server.ended(run)["conclusion"] for run in runs] == ["success"] * 3
    assert sorted(project.trace) == [
        "queue gh-readonly-queue/main/pr-7",
        f"refs/pull/7/merge ours theirs Merge {head} into {base}",
        "target refs/heads/main ours",
    ]
    assert server.deliver("pull_request", pull_request(head) | {"action": "labeled"}) == []

    project.write("theirs", "2")
    project.commit()
    [only] = server.deliver("pull_request", pull_request(head))
    assert server.run(only)["event"] == "pull_request_target"
    assert "conflicts with main" in server.outcome


def test_dispatch_other_events_and_a_chain_of_workflow_runs(project):
    inputs = "{size: {type: number, required: true}, fast: {type: boolean, default: true}}"
    project.write(
        "ci/first.yml",
        "name: first\n"
        + traces(
            f"{{workflow_dispatch: {{inputs: {inputs}}}}}",
            "${{ inputs.size }} ${{ inputs.fast }} $GITHUB_REF",
        ),
    )
    follows = "{workflow_run: {workflows: [first, next], types: [completed]}}"
    project.write(
        "ci/next.yml",
        "name: next\n"
        + traces(
            follows,
            "after ${{ github.event.workflow_run.name }} ${{ github.event.workflow_run.conclusion }}",
        ),
    )
    project.write("ci/release.yml", traces("{release: {types: [published]}}", "$GITHUB_REF"))
    project.commit()
    project.git("tag", "-am", "One", "v1")
    server = Server(
        project, repository='workflows = "ci"\nforge = "github"\nstatuses = "none"'
    ).start()

    def dispatch(*arguments):
        return project.hotlap("dispatch", *arguments, env=server.client_env)

    assert 'did you mean "first.yml"' in dispatch("frist.yml").err
    assert 'did you mean "size"' in dispatch("first.yml", "--input", "sise=3").err
    assert "pass a number" in dispatch("first.yml", "--input", "size=big").err
    assert dispatch("first.yml", "--input", "size=3", "--ref", "v1", "--json").json["id"] == 1
    wait_for(lambda: len(server.get("runs")) == 4 and server.run(4)["conclusion"])
    [release] = server.deliver("release", {"action": "published", "release": {"tag_name": "v1"}})
    assert (release, server.ended(release)["conclusion"]) == (5, "success")
    assert project.trace == [
        "3 true refs/tags/v1",
        "after first success",
        *["after next success"] * 2,
        "refs/tags/v1",
    ]


def test_polling_finds_the_pushes_that_came_while_the_server_was_down(project):
    project.workflow(traces("push", "$GITHUB_REF ${{ github.event.head_commit.message }}"))
    project.commit("Before")
    server = Server(project, repository="poll = 1").start()
    wait_for(lambda: Cursors(Database(project.home), NAME, "ref").all())
    project.commit("While up")
    assert server.ended(wait_for(lambda: server.get("runs"))[0]["id"])["conclusion"] == "success"
    server.kill()
    project.git("switch", "-qc", "topic")
    project.commit("While down")
    project.git("switch", "-q", "main")
    server.start()
    wait_for(lambda: len(server.get("runs")) == 2 and server.run(2)["conclusion"])
    assert project.trace == ["refs/heads/main While up", "refs/heads/topic While down"]


def test_a_schedule_that_fell_due_during_an_outage_fires_once(project):
    hour = (datetime.now(UTC).hour + 12) % 24
    project.workflow(
        traces(
            f"{{schedule: [{{cron: '0 {hour} * * *'}}]}}", "${{ github.event.schedule }}".join("''")
        )
    )
    project.commit()
    server = Server(project).start()
    marks = Cursors(Database(project.home), NAME, "schedule")
    [(name, since)] = wait_for(marks.all).items()
    for _ in range(2):  # The second time, as if the mark itself had been lost.
        server.kill()
        marks.put(name, since - 3 * 24 * 3600)
        server.start()
        wait_for(lambda: marks.all()[name] > since - 24 * 3600)
        assert server.ended(wait_for(lambda: server.get("runs"))[0]["id"])["event"] == "schedule"
    assert [one["event"] for one in server.get("deliveries")].count("schedule") == 1
    assert project.trace == [f"0 {hour} * * *"]


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("cron", "zone", "after", "until", "due"),
    [
        ("30 5 * * *", "", "2026-01-01 00:00", "2026-01-01 05:29", None),
        ("30 5 * * *", "Asia/Tokyo", "2026-01-01 00:00", "2026-01-02 00:00", "2026-01-01 20:30"),
        # 02:30 does not exist that night, and 01:30 comes twice on the other.
        (
            "30 2 * * *",
            "America/New_York",
            "2026-03-08 00:00",
            "2026-03-08 12:00",
            "2026-03-08 07:00",
        ),
        ("30 1 * * *", "America/New_York", "2026-11-01 05:35", "2026-11-01 12:00", None),
        ("30 1 * * *", "America/New_York", "2026-11-01 06:10", "2026-11-01 12:00", None),
    ],
)
def test_schedules_keep_to_their_time_zone(cron, zone, after, until, due):
    assert last_due(Schedule(cron, zone), at(after), at(until)) == (due and at(due))


def test_a_schedule_fires_at_most_every_five_minutes(tmp_path):
    database = Database(tmp_path)
    inbox, marks = Inbox(database), Cursors(database, NAME, "schedule")
    workflow = parse_workflow(
        textwrap.dedent(traces("{schedule: [{cron: '* * * * *'}]}", "")), "w.yml"
    )
    for minute in range(12):
        fire_due(NAME, [workflow], marks, inbox, at(f"2026-01-01 00:{minute:02}:01"))
        inbox.settle_all_but([], "dealt with")
    assert [one.key[-14:-9] for one in inbox.recent(9)] == ["00:11", "00:06", "00:01"]
