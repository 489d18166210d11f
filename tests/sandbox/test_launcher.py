import asyncio
import os
import signal
import sys
from contextlib import closing

import psutil
import pytest

from hotlap.common.errors import HotlapError
from hotlap.runner.command_runner import CommandRunner
from hotlap.sandbox.host import HostTarget
from hotlap.sandbox.launcher import Launcher, SandboxProbe
from hotlap.sandbox.target import Command
from tests.project import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


def opened(tmp_path, *, reuses):
    launcher = Launcher({"SUPERVISOR_OF": str(tmp_path)}, reuses=reuses)
    if obstacle := SandboxProbe(launcher, tmp_path).obstacle:
        launcher.close()
        pytest.skip(f"no sandbox here: {obstacle}")
    return closing(launcher)


def supervisors(tmp_path):
    return [
        one
        for one in psutil.process_iter(["environ", "ppid"])
        if (one.info["environ"] or {}).get("SUPERVISOR_OF") == str(tmp_path)
        and one.info["ppid"] != os.getpid()
    ]


def first_process_id(launcher, tmp_path, lock=None):
    """It is 2 under a new supervisor."""

    async def run():
        request = (str(tmp_path), [], [], {}, True)
        async with HostTarget.open(launcher, {}, *request, own_network=True) as place:
            if lock is not None:
                place.send(("hold", "", [], "", ""), lock)
            command = Command(["sh", "-c", "echo $$"], "/", {})
            return int(await CommandRunner(pytest.fail).output_of(place, command))

    return asyncio.run(run())


@pytest.mark.parametrize(("reuses", "ids"), [(True, [2, 3, 4]), (False, [2, 2, 2])])
def test_supervisors_serve_several_jobs_only_where_that_is_asked_for(tmp_path, reuses, ids):
    with opened(tmp_path, reuses=reuses) as launcher:
        assert [first_process_id(launcher, tmp_path) for _ in ids] == ids
    wait_for(lambda: not supervisors(tmp_path))


def test_a_fault_in_a_supervisor_is_named_and_does_not_pass_for_a_killed_step():
    async def run(launcher):
        async with HostTarget.open(launcher, {}) as place:
            await CommandRunner(pytest.fail).output_of(place, Command([], "/", {}))

    with closing(Launcher()) as launcher, pytest.raises(HotlapError, match=r"bug.*IndexError"):
        asyncio.run(run(launcher))


def test_a_supervisor_that_held_a_lease_ends_with_its_job(tmp_path):
    with opened(tmp_path, reuses=True) as launcher, open(os.devnull) as lock:
        first_process_id(launcher, tmp_path, lock.fileno())
        assert first_process_id(launcher, tmp_path) == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to see a supervisor's environment")
def test_a_free_supervisor_that_was_killed_is_replaced(tmp_path):
    with opened(tmp_path, reuses=True) as launcher:
        first_process_id(launcher, tmp_path)
        ours = os.readlink("/proc/self/ns/pid")  # The network's broker stays there.
        found = supervisors(tmp_path)
        (free,) = (one for one in found if os.readlink(f"/proc/{one.pid}/ns/pid") != ours)
        free.send_signal(signal.SIGKILL)
        wait_for(lambda: not free.is_running() or free.status() == psutil.STATUS_ZOMBIE)
        assert first_process_id(launcher, tmp_path) == 2


def test_steps_ignore_no_signal_that_hotlap_was_started_to_ignore(project):
    project.command = ["sh", "-c", "trap '' HUP INT USR1; exec \"$@\"", "sh", *project.command]
    # GitHub's runner leaves that one ignored.
    assert project.run_steps('- run: echo "[$(trap -p)]" >> "$TRACE"').trace == [
        "[trap -- '' SIGPIPE]"
    ]
