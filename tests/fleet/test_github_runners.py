"""GitHub's real runner on a fleet's worker. GitHub itself is the scale sets' stand-in."""

import contextlib

import pytest

from tests.fleet.team import HUB, Team, Worker, uses_fleet
from tests.project import Project, wait_for
from tests.scalesets.actions_service import ActionsService
from tests.scalesets.box import Box
from tests.scalesets.run_service import installed_runner

pytestmark = uses_fleet
WORKER = '[[devices]]\nid = "GPU-one"\n[[runners]]\nlabels = ["gpu"]'
REPORT = '<testsuite><testcase classname="suite" name="test_fit" time="2"/></testsuite>'


@pytest.fixture
def team(project, network, temporal, on_hub):
    project.use_sandbox()
    project.env["NO_PROXY"] = "127.0.0.1"
    made = Team(project, network, temporal)
    made.workers["one"] = Worker(made, "one", WORKER, machine="hub")  # by the stand-in
    return made


@contextlib.contextmanager
def remote_box(team, folder):
    """A machine of its own for `hotlap runner --remote`."""
    if not installed_runner():
        pytest.skip("needs actions-runner")
    with Project(folder) as own, ActionsService() as github, Box(own, github) as made:
        own.env |= team.server.client_env
        own.shared, own.trace_file = team.project.shared, team.project.trace_file
        yield made


@pytest.fixture
def box(team, tmp_path_factory):
    with remote_box(team, tmp_path_factory.mktemp("listener")) as made:
        yield made


def test_a_job_waits_unregistered_for_a_worker_and_is_then_in_the_servers_history(team, box):
    box.start("--remote", "gpu", "--idle-timeout", "60")
    job = box.queue(
        f"echo $CUDA_VISIBLE_DEVICES >> $TRACE; echo '{REPORT}' > r.xml; hotlap tests import r.xml; hold",
        name="train",
    )
    box.says("no worker fits gpu")
    assert not box.github.runners
    team.workers["one"].start()
    assert team.traced("GPU") == "GPU-one"
    team.server.kill()  # It has nothing to remember.
    team.server.start(HUB)
    box.release()
    box.github.finished(job)
    record = team.passed(1)
    assert (record["repository"], record["jobs"][0]["name"]) == ("example/widgets", "train")
    assert team.query("SELECT identity, name FROM tests") == [(box.url, "suite.test_fit")]

    job = box.queue("exit 3")
    assert wait_for(lambda: job.conclusion, 200) == "failed"
    assert team.server.ended(2)["conclusion"] == "failure"
    assert "on GitHub" in team.server.http.post("/api/v1/runs/2/rerun", json={}).text
    box.stop()


def test_a_cancelled_run_and_a_lost_worker_are_never_green(team, box):
    team.workers["one"].start()
    box.start("--remote", "gpu")
    job = box.holding()
    team.server.post("runs/1/cancel")
    assert wait_for(lambda: job.conclusion) != "succeeded"
    assert team.server.ended(1)["conclusion"] == "cancelled"

    box.holding()
    team.workers["one"].kill()
    team.workers["one"].start()
    assert team.server.ended(2)["conclusion"] == "failure"
    assert team.attempts(2)[0] == ("one", "lost")
    wait_for(lambda: "run 2 ended in failure" in box.output)
