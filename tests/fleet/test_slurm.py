"""A server that a plain user runs starts its workers through a real Slurm."""

import contextlib
import os
import sys
from functools import partial
from pathlib import Path

import pytest

from tests import test_cases
from tests.fleet.slurm import Slurm
from tests.fleet.team import TEMPORAL, Team, uses_fleet
from tests.fleet.test_github_runners import remote_box
from tests.project import wait_for

pytestmark = uses_fleet
SETTINGS = """
[temporal]
address = "{temporal}"
[[pools]]
name = "v100"
type = "slurm"
labels = ["gpu"]
gres = "gpu:v100:1"
max-workers = 3
idle-time = 4
time-limit = 60
config = "worker.toml"
scratch = "{scratch}/node"
[[pools]]
name = "cpu"
type = "slurm"
labels = ["ubuntu-latest"]
concurrent-jobs = 4
idle-time = 20
config = "worker.toml"
scratch = "{scratch}/node"
[[pools]]
name = "broken"
type = "slurm"
labels = ["broken"]
hotlap = ["sh", "-c", "echo no module named hotlap; exit 1"]
"""
ON_A_GPU = "a:\n  runs-on: gpu\n  timeout-minutes: 10\n"
_OPEN_THE_WAY = (
    "import os, sys; from tests.as_plain_user import open_the_way_to; from pathlib import Path;"
    "here = os.getcwd(); open_the_way_to([*map(Path, sys.argv[1].split(':'))]); os.chdir(here);"
    "os.execvp(sys.argv[2], sys.argv[2:])"
)


@pytest.fixture(scope="module")
def slurm(shared_project, network):
    root = Path(__file__).parents[2]
    paths = ":".join(map(os.path.realpath, (shared_project.scratch, sys.base_prefix, root)))
    prefix = ["env", f"PYTHONPATH={root}", sys.executable, "-c", _OPEN_THE_WAY, paths]
    with contextlib.closing(Slurm(network.hub, prefix)) as made:
        yield made


@pytest.fixture(scope="module")
def shared_team(shared_project, network, temporal, slurm):
    project = shared_project
    project.use_sandbox("plain")
    project.env |= slurm.env | {"NO_PROXY": "127.0.0.1"}
    (project.scratch / "node").mkdir()
    devices = "".join(f'[[devices]]\nid = "{n}"\nmodel = "Tesla V100"\n' for n in range(2))
    (project.scratch / "worker.toml").write_text(f'share = ["{project.shared}"]\n{devices}')
    with network.hub.entered():
        settings = SETTINGS.format(temporal=TEMPORAL, scratch=project.scratch)
        return Team(project, network, temporal, settings)


@pytest.mark.parametrize("path", test_cases.CASES, ids=lambda path: path.stem)
def test_case_gives_the_same_result_in_an_allocation(team, project, path):
    project.trace_file = team.project.trace_file
    project.trace_file.chmod(0o666)
    project.start_run = partial(project.start_run, "--remote", env=team.server.client_env)
    test_cases.test_case_gives_githubs_result(project, "on the fleet", path)


def test_a_push_starts_workers_scancel_loses_nothing_and_the_queue_ends_empty(team, slurm):
    team.project.trace_file.chmod(0o666)
    steps = f"note $(id -u) $CUDA_VISIBLE_DEVICES $(ls {team.project.home} | wc -l); hold"
    run = team.push(
        f"{ON_A_GPU}  strategy: {{matrix: {{n: [1, 2, 3]}}}}\n  steps:\n    - run: {steps}"
    )
    wait_for(lambda: len(team.project.trace) == 2, 120)
    assert sorted(team.project.trace) == ["65534 0 0", "65534 1 0"]
    team.server.waiting(run, "of the pool v100: Slurm says Resources")

    [(victim, _), *_] = team.attempts(run)
    slurm("scancel", f"--name={victim}")
    wait_for(lambda: len(team.project.trace) == 3, 120)
    team.release()
    team.passed(run)
    assert sorted(outcome for _, outcome in team.attempts(run)) == ["lost"] + ["success"] * 3
    wait_for(
        lambda: not slurm.queue() and not any(one["workers"] for one in team.server.get("pools"))
    )
    assert list((team.project.scratch / "node").iterdir()) == []
    assert [one["name"] for one in team.server.get("tokens")] == ["HOTLAP_TOKEN"]


def test_a_job_from_github_starts_a_worker(team, slurm, tmp_path):
    team.project.trace_file.chmod(0o666)
    with remote_box(team, tmp_path) as box:
        box.start("--remote", "gpu", "--longest-job", "10")
        job = box.queue("echo $(id -u) $CUDA_VISIBLE_DEVICES >> $TRACE")
        box.github.finished(job)
        box.stop()
    assert team.project.trace == ["65534 0"]
    wait_for(lambda: not slurm.queue())


def test_a_request_that_is_no_longer_needed_is_cancelled_after_a_restart(team, slurm):
    slurm("scontrol", "update", "partition=gpus", "state=down")
    try:
        run = team.push(f"{ON_A_GPU}  steps: [run: 'true']")
        team.server.waiting(run, "Slurm says PartitionDown")
        team.server.kill()
        team.project.hotlap("cancel", run)
        assert len(slurm.queue()) == 1
        team.mend()
        wait_for(lambda: not slurm.queue())
    finally:
        slurm("scontrol", "update", "partition=gpus", "state=up")


def test_a_job_that_could_outlast_the_allocation_is_told_so(team, slurm):
    run = team.push("a:\n  runs-on: gpu\n  steps: [run: 'true']")
    team.server.waiting(run, "give the job a timeout-minutes of 57 or less")
    assert slurm.queue() == []
    team.server.post(f"runs/{run}/cancel")


def test_a_worker_that_fails_to_start_is_shown_and_tried_again(team):
    run = team.push("a:\n  runs-on: broken\n  steps: [run: 'true']")
    team.server.waiting(run, "the last one failed (it ended before it joined)")
    assert "no module named hotlap" in team.server.http.get("/workers").text
    wait_for(lambda: len(team.server.get("pools")[2]["failures"]) == 2)
    team.server.post(f"runs/{run}/cancel")
