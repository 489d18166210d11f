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
    assert "reused 1 step" in project.hotlap("rerun", "2", "--remote").out
    again = project.hotlap("rerun", "2", "--remote", "--cold")
    assert again.status == 0 and "reused" not in again.out
    for flags in (["--warm"], ["--cold", "--from-step"]):
        assert "cannot change a remote run" in project.hotlap("rerun", "--remote", *flags).err


def test_a_repository_s_refusal_holds_for_its_remote_runs(project):
    project.workflow(job(STEPS))
    project.env |= Server(project, "warm = true", f"{REPOSITORY}\nwarm = false").start().client_env
    project.run("--remote")
    assert not any(project.home.glob("layers/*-*-*"))


def test_working_trees_branches_and_tags_add_nothing_to_the_default_branch(project):
    project.workflow(job(STEPS))
    server = Server(project, "warm = true").start()
    project.commit()
    assert "kept 1 step" in project.run("--remote", env=server.client_env).out
    project.git("switch", "-qc", "topic")
    assert "had no layer" in notes(server, server.push())
    project.git("tag", "main")
    sha = project.git("rev-parse", "HEAD")
    tag = {"ref": "refs/tags/main", "before": "0" * 40, "after": sha}
    assert "had no layer" in notes(server, server.deliver("push", tag))
    project.git("switch", "-q", "main")
    assert "had no layer" in notes(server, server.push())
    project.git("switch", "-qc", "other")
    assert "reused 1 step" in notes(server, server.push())


def test_a_job_on_behalf_of_others_makes_no_layer(project):
    project.workflow(job(STEPS).replace("on: push", "on: pull_request_target"))
    project.commit()
    server = Server(project, "warm = true").start()
    project.git("switch", "-qc", "topic")
    project.git("update-ref", "refs/pull/7/head", head := project.commit())
    notes(server, server.deliver("pull_request", pull_request(head)))
    assert not any(project.home.glob("layers/*-*-*"))


@pytest.mark.parametrize(
    "script",
    [
        "cp .git/config ~",
        "git config --get-regexp extraheader | cut -d' ' -f4 | base64 -d > ~/login",
    ],
    ids=["copied", "decoded"],
)
def test_a_secret_that_a_checkout_was_given_gets_into_no_layer(project, script):
    checkout = "{uses: actions/checkout@v4, with: {token: '${{ secrets.PAT }}'}}"
    project.workflow(job(f"- {checkout}\n- run: {script}\n- run: 'true'"))
    server = Server(project, "warm = true").start()
    server.set_secret("PAT", "made-up-token-0123456789")
    assert "it leaves a secret" in notes(server, server.push())
    assert not any(project.home.glob("layers/*-*-*"))


@uses_docker
@pytest.mark.parametrize("sender", ["fork", "working tree"])
def test_others_use_of_docker_leaves_the_repository_its_layers(project, docker, sender):
    project.prefix.clear()
    project.write("test.sh", "true")
    steps = f"{STEPS}    - run: sh test.sh"
    project.workflow(job(steps).replace("on: push", "on: [push, pull_request]"))
    server = Server(project, "warm = true\nshare-docker = true").start()
    notes(server, server.push())
    project.git("switch", "-qc", "topic")
    project.write("test.sh", "docker run --rm busybox true")
    project.git("update-ref", "refs/pull/7/head", head := project.commit())
    if sender == "fork":
        [run] = server.deliver("pull_request", pull_request(head, "other/widgets"))
        server.waiting(run, "comes from a fork")
        server.post(f"runs/{run}/approve")
        assert server.ended(run)["conclusion"] == "failure"
    else:
        project.run("--remote", env=server.client_env, status=1)
    project.git("switch", "-q", "main")
    assert "reused 2 steps" in notes(server, server.push())
