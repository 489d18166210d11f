"""A server's jobs start from layers as far as they could use caches."""

import time

import pytest

from hotlap.store.database import Database
from hotlap.store.server.deliveries import Cursors
from tests.docker import uses_docker
from tests.project import job, wait_for
from tests.server.serving import NAME, Server, pull_request

STEPS = """
    - uses: actions/checkout@v4
    - run: cp requirements.txt ~/installed
    - run: cmp requirements.txt ~/installed
"""
REPOSITORY = 'forge = "github"\nstatuses = "none"'


def notes(server, runs):
    record = server.ended(runs[0])
    assert record["conclusion"] == "success", record
    return "\n".join(record["jobs"][0]["notes"])


@pytest.fixture(autouse=True)
def requirements(project):
    project.use_sandbox()
    project.env["HOTLAP_WARM_THRESHOLD"] = "0s"
    project.write("requirements.txt", "one")


def test_a_fork_uses_the_default_branch_s_layers_and_keeps_its_own_apart(project):
    project.workflow(job(STEPS).replace("on: push", "on: [push, pull_request]"))
    server = Server(project, repository=f"{REPOSITORY}\nwarm = true").start()
    assert "kept 1 step" in notes(server, server.push())
    project.git("switch", "-qc", "topic")
    for text, note in (("one", "reused 1 step"), ("two", "kept 1 step")):
        project.write("requirements.txt", text)
        project.git("update-ref", "refs/pull/7/head", head := project.commit())
        runs = server.deliver("pull_request", pull_request(head, "other/widgets"))
        server.waiting(runs[0], "comes from a fork")
        server.post(f"runs/{runs[0]}/approve")
        assert note in notes(server, runs)
    project.git("switch", "-q", "main")
    project.write("requirements.txt", "two")
    assert "ran again: requirements.txt changed" in notes(server, server.push())


def nightly(steps):
    hour = (time.gmtime().tm_hour + 12) % 24
    on = f"on: {{push: null, schedule: [{{cron: '0 {hour} * * *'}}]}}"
    return job(steps).replace("on: push", on)


def after_the_night(server, project):
    marks = Cursors(Database(project.home), NAME, "schedule")
    [(name, since)] = wait_for(marks.all).items()
    server.kill()
    marks.put(name, since - 3 * 24 * 3600)
    server.start()
    scheduled = wait_for(lambda: [one for one in server.get("runs") if one["event"] == "schedule"])
    return [scheduled[0]["id"]]


def test_a_runner_may_ask_for_layers_and_a_scheduled_run_starts_cold(project):
    project.workflow(nightly(STEPS))
    server = Server(project, '[[runners]]\nlabels = ["self-hosted"]\nwarm = true').start()
    server.ended(server.push()[0])
    assert "reused 1 step" in notes(server, server.push())
    assert "this run makes its layers afresh" in notes(server, after_the_night(server, project))


@uses_docker
def test_a_job_that_turned_out_to_use_docker_does_not_fail_again_at_night(project, docker):
    project.prefix.clear()  # The server must be on the tests' loopback.
    project.write("in-container.sh", "docker run --rm busybox true")
    project.workflow(nightly(f"{STEPS}    - run: sh in-container.sh"))
    server = Server(project, "warm = true\nshare-docker = true").start()
    assert server.ended(server.push()[0])["conclusion"] == "failure"
    assert "ran without layers" in notes(server, after_the_night(server, project))


def test_a_remote_run_may_be_cold(project):
    project.workflow(job(STEPS))
    project.env |= Server(project, "warm = true").start().client_env
    project.run("--remote")
    assert "reused 1 step" in project.run("--remote").out
    assert "reused" not in project.run("--remote", "--cold").out
