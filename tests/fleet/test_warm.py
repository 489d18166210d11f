"""A worker keeps layers for its server, which knows nothing of them."""

import pytest

from tests.fleet.network import HUB
from tests.fleet.team import WITH_TEMPORAL, Team, uses_fleet
from tests.project import job, wait_for
from tests.server.test_warm import STEPS, notes
from tests.small_disk import small_disk

pytestmark = uses_fleet

RESTORING = job("- {uses: actions/cache@v4, with: {path: data, key: data}}\n- run: grep good data")


def saving(text):
    save = "{uses: actions/cache/save@v4, with: {path: data, key: data}}"
    return job(f"- run: echo {text} > data\n- {save}")


@pytest.fixture
def team(project, network, temporal, on_hub):
    """Only the server's file turns layers on."""
    project.use_sandbox()
    project.env["HOTLAP_WARM_THRESHOLD"] = "0s"
    project.write("requirements.txt", "one")
    project.workflow(job(STEPS))
    return Team(project, network, temporal, f"warm = true\n{WITH_TEMPORAL}")


def pushed(team, workflow):
    team.project.workflow(workflow)
    return team.server.ended(team.server.push()[0])["conclusion"]


def test_a_worker_reuses_its_server_s_layers_but_not_those_of_local_runs(team, project):
    worker, server = team.add_worker("one").start().ready(), team.server
    project.prefix += ["sh", "-c", 'exec "$@"', "-"]  # so that it has the worker's variables
    own = {name: worker.project.env[name] for name in ("HOTLAP_HOME", "HOTLAP_CONFIG", "WORKER")}
    assert "kept 1 step" in project.hotlap("run", "--warm", env=own).out
    assert "had no layer" in notes(server, server.push())
    assert "reused 1 step" in notes(server, runs := server.push())
    assert "reused 1 step" in server.http.get(f"/runs/{runs[0]}").text


def test_a_cache_that_is_saved_after_a_restore_does_not_pass_for_the_lost_one(team, project):
    worker, backup = team.add_worker("one").start().ready(), project.scratch / "backup.zip"
    assert project.hotlap("backup", backup).status == 0
    assert [pushed(team, one) for one in (saving("good"), RESTORING)] == ["success", "success"]
    worker.kill()
    team.server.kill()
    assert project.hotlap("restore", backup).status == 0
    project.workflow(saving("bad"))
    project.commit()  # or the server would catch up on the earlier one
    team.server.start(HUB)
    worker.start().ready()
    assert [pushed(team, one) for one in (saving("bad"), RESTORING)] == ["success", "failure"]


def test_a_worker_that_is_short_of_space_drops_layers(team, project):
    worker = team.add_worker("one", 'min-free-space = "200MiB"')
    project.workflow(job("- run: head -c 100M /dev/zero > ~/big\n- run: test -s ~/big"))
    with small_disk(state := worker.project.root / "state", "256M"):
        worker.start().ready()
        assert "kept 1 step" in notes(team.server, team.server.push())
        wait_for(lambda: not any(state.glob("layers/*-*-*")), 70)
        assert pushed(team, job("- run: 'true'")) == "success"
        worker.kill()
