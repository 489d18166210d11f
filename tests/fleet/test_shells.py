"""A shell in a failed job, and a fix sent to it, on a worker in another network namespace."""

import termios

import pytest

from tests.fleet.team import TEMPORAL, Team, uses_fleet
from tests.local.test_shell import on_terminal
from tests.project import wait_for
from tests.server.test_remote_shell import FAILING, check_a_shell_and_a_fix

pytestmark = uses_fleet


@pytest.fixture(scope="module")
def shared_team(shared_project, network, temporal):
    with network.hub.entered():
        settings = f'[server]\nshell-idle-time = 8\n[temporal]\naddress = "{TEMPORAL}"'
        team = Team(shared_project, network, temporal, settings)
        for name in ("one", "two"):
            team.add_worker(name, f'[[devices]]\nid = "GPU-{name}"')
    return team


def test_a_command_and_a_fix_reach_the_worker_that_keeps_the_job(team, project):
    check_a_shell_and_a_fix(team.server, project)


def test_a_terminal_has_its_size_and_ctrl_c_and_an_idle_one_gives_its_device_back(team, project):
    project.env |= team.server.client_env
    project.workflow(FAILING.replace("self-hosted", "gpu"))
    [run] = project.run("--remote", "--json", status=1).json["runs"]

    def holders():
        devices = (one for worker in team.offers().values() for one in worker["devices"])
        return [one["holder"]["name"] for one in devices if one["holder"]]

    with on_terminal(project, "shell", "--remote", str(run["id"])) as terminal:
        terminal.expect("(hotlap)")
        terminal.type("echo $TERM $(stty size) $CUDA_VISIBLE_DEVICES; echo $((6 * 7)); sleep 600\n")
        terminal.expect("xterm 30 111 GPU-")
        terminal.expect("42")
        terminal.type("\x03")
        terminal.expect("(hotlap)")
        termios.tcsetwinsize(terminal.near, (40, 90))
        terminal.type("until [ $(tput cols) = 90 ]; do echo -n .; sleep 0.2; done; stty size\n")
        terminal.expect("40 90")
        wait_for(lambda: holders() == [f"shell in run {run['id']}"])
        terminal.expect("since it was idle")
        assert terminal.status() == 1
    wait_for(lambda: not holders())
    with on_terminal(project, "shell", "--remote", str(run["id"])) as terminal:
        terminal.type("cat made; exit 7\n")
        terminal.expect("by the first step")
        assert terminal.status() == 7
