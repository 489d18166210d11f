"""What an administrator meets over time: a lost key, changed settings, a remote that is away."""

import textwrap

import pytest

from hotlap.common.errors import HotlapError
from hotlap.server.triggers.schedules import fire_due
from hotlap.source.mirror import Mirror, Unreachable
from hotlap.store.database import Database
from hotlap.store.server.deliveries import Cursors, Inbox
from hotlap.workflow.parser import parse_workflow
from tests.project import job, wait_for
from tests.server.serving import NAME, Server, pull_request, traces
from tests.server.test_triggers import at

QUIET = 'forge = "github"\nstatuses = "none"\n'


def test_a_lost_key_stops_the_start_and_is_not_replaced(project):
    server = Server(project).start()
    assert f"{NAME}: no push can start a run" in server.output
    server.set_secret("DEPLOY", "value", "live")
    server.stop()
    key = project.home / "secrets.key"
    key.unlink()
    refused = project.hotlap("serve", "--port", 0, "--config", server.config)
    assert (refused.status, key.exists()) == (2, False)
    assert f"HOTLAP_WEBHOOK_SECRET of {NAME}, DEPLOY of {NAME} (environment live)" in refused.err

    assert "--config" in project.hotlap("secret", "set", NAME, "DEPLOY").err
    key.write_text("00" * 32)
    assert "does not open" in project.hotlap("serve", "--port", 0, "--config", server.config).err


def test_a_removed_repository_runs_nothing_more_and_a_rerun_has_todays_vars(project):
    deploy = (
        "  b:\n    needs: a\n    if: always()\n    runs-on: self-hosted\n    environment: live\n"
    )
    step = "    steps: [run: 'echo ${{ vars.HOST }} >> ${{ vars.TRACE }}']\n"
    project.workflow(job("- run: echo ${{ vars.HOST }} >> ${{ vars.TRACE }}") + deploy + step)
    settings = 'protected-environments = ["live"]\nenvironment-vars.Live.host = "live"'
    server = Server(project, repository=QUIET + settings).start()
    [run] = server.push()
    server.waiting(run, "approval")
    server.kill()
    before = server.config.read_text()

    server.config.write_text(before.replace(NAME, "example/other"))
    server.set_secret = lambda *_: None
    server.start()
    assert "no longer in the server's settings" in server.ended(run)["reason"]
    assert server.get("queue") == []
    assert "no longer" in server.http.post(f"/api/v1/runs/{run}/rerun").json()["detail"]
    server.kill()

    server.config.write_text(before.replace("vars = { ", 'vars = { HOST = "general", '))
    server.start()
    again = server.post(f"runs/{run}/rerun")["id"]
    assert "run 2 is still going" in server.http.post(f"/api/v1/runs/{run}/rerun").text
    server.waiting(again, "approval")
    server.post(f"runs/{again}/approve", job=2)
    assert server.ended(again)["conclusion"] == "success"
    assert project.trace == ["", "general", "live"]


def test_a_fork_sets_nothing_off_until_it_is_approved_and_dependabot_has_no_secrets(project):
    upload = "- run: echo [${{ secrets.PLAIN }}] > file\n- uses: actions/upload-artifact@v4\n  with: {name: one, path: file}"
    project.workflow("name: CI\n" + job(upload).replace("on: push", "on: pull_request"))
    follower = job("""
        - uses: actions/download-artifact@v4
          with: {name: one, run-id: "${{ github.event.workflow_run.id }}", github-token: any}
          if: github.event.action == 'completed'
        - run: echo ${{ github.event.action }} $(cat file) ${{ secrets.PLAIN }} >> ${{ vars.TRACE }}
    """)
    on = "on: {workflow_run: {workflows: [CI], types: [requested, completed]}}"
    project.workflow(follower.replace("on: push", on), "next.yml")
    head = project.commit()
    server = Server(project).start()
    server.set_secret("PLAIN", "value")
    fork = pull_request(head, "other/widgets")

    [outdated] = server.deliver("pull_request", fork)
    [abandoned] = server.deliver("pull_request", fork | {"action": "synchronize"})
    assert server.deliver("pull_request", fork | {"action": "closed"}) == []
    assert [server.run(run)["reason"] for run in (outdated, abandoned)] == [
        "its pull request has newer commits",
        "its pull request was closed",
    ]
    [approved] = server.deliver("pull_request", fork | {"action": "reopened"})
    assert len(server.get("runs")) == 3
    server.post(f"runs/{approved}/approve")
    wait_for(lambda: len(project.trace) == 2)
    server.deliver("pull_request", pull_request(head) | {"sender": {"login": "dependabot[bot]"}})
    wait_for(lambda: len(project.trace) == 4)
    assert sorted(project.trace) == ["completed [] value"] * 2 + ["requested value"] * 2


def test_polling_survives_a_killed_git_and_follows_an_odd_remote(project):
    words = "$GITHUB_REF ${{ github.event.forced }} ${{ github.event.repository.default_branch }}"
    project.workflow(traces("[push, workflow_dispatch]", words))
    server = Server(project, repository="poll = 600", url="widgets").start()
    wait_for(lambda: Cursors(Database(project.home), NAME, "ref").all())  # It is empty yet.

    def after_a_look(lines):
        listed = server.get("workflows", repository=NAME)
        wait_for(lambda: len(project.trace) == lines)
        server.ended(lines)
        return listed

    project.commit()
    assert len(after_a_look(1)) == 1
    server.kill()
    [mirror] = (project.home / "mirrors").iterdir()
    (mirror / "refs/heads/main.lock").touch()
    project.git("commit", "-q", "--amend", "-m", "Rewritten")
    server.start()
    after_a_look(2)
    odd = "main/👩\u200d💻"
    project.git("branch", "-m", odd)
    after_a_look(3)
    assert project.trace == [
        "refs/heads/main false main",
        "refs/heads/main true main",
        f"refs/heads/{odd} false {odd}",
    ]


def test_a_commit_is_missing_only_if_the_remote_answers(project, tmp_path):
    project.commit()
    with pytest.raises(Unreachable):
        Mirror(tmp_path / "one", str(tmp_path / "away")).obtain("", "1" * 40)
    with pytest.raises(HotlapError, match="has no commit"):
        Mirror(tmp_path / "two", str(project.root)).obtain("", "1" * 40)


def test_schedules_do_not_pile_up_behind_a_remote_that_is_down(tmp_path):
    database = Database(tmp_path)
    inbox, marks = Inbox(database), Cursors(database, NAME, "schedule")
    text = textwrap.dedent(traces("{schedule: [{cron: '0 * * * *'}]}", ""))
    for hour in range(9):
        fire_due(NAME, [parse_workflow(text, "w.yml")], marks, inbox, at(f"2026-01-01 0{hour}:01"))
    assert len(inbox.recent(9)) == 1
