"""Killing a tree of processes leaves nothing of it, and touches nothing else."""

import contextlib
import os
import select
import signal
import subprocess
import sys

import pytest

from hotlap.sandbox.folder import JOB_DIR_VARIABLE, kill_processes
from hotlap.sandbox.inside.processes import kill_group, kill_trees, parents
from tests.project import wait_for

# Each process lives until the test closes its input, and holds the output open until then.
PRELUDE = """
import ctypes, os, sys, threading
def ready(): os.write(1, b"!")
def stay(): os.read(0, 1); os._exit(0)
"""
LEAVES_THE_SESSION = """
if os.fork() == 0:
    os.setsid()
    ready()
stay()
"""
KEEPS_FORKING = """
for count in range(300):
    if os.fork() == 0:
        os.setsid()
        stay()
    if count == 10:
        ready()
stay()
"""


@contextlib.contextmanager
def started(code, **env):
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", PRELUDE + code],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | env,
        start_new_session=True,
    ) as process:
        assert process.stdout.read(1) == b"!"
        yield process


def assert_all_end(process):
    wait_for(lambda: select.select([process.stdout], [], [], 0)[0])
    assert process.stdout.read() == b""


@pytest.mark.parametrize("code", [LEAVES_THE_SESSION, KEEPS_FORKING], ids=["setsid", "forking"])
@pytest.mark.parametrize("kill", [kill_group, lambda pid: kill_trees(lambda _: [pid])])
def test_descendants_in_other_sessions_are_killed_and_bystanders_are_not(code, kill):
    with started("ready(); stay()") as bystander, started(code) as process:
        kill(process.pid)
        assert_all_end(process)
        assert process.wait() == -signal.SIGKILL
        bystander.stdin.close()
        assert bystander.wait() == 0


def test_a_group_is_killed_after_its_leader_has_ended():
    with started(f"os.fork() and os._exit(0){LEAVES_THE_SESSION}") as process:
        assert process.wait() == 0
        kill_group(process.pid)
        assert_all_end(process)


def test_a_jobs_process_that_cleared_its_environment_goes_with_its_parent(tmp_path):
    code = "os.fork() or os.execve('/bin/sh', ['sh', '-c', 'printf !; read _'], {}); stay()"
    with started(code, **{JOB_DIR_VARIABLE: str(tmp_path)}) as process:
        kill_processes(tmp_path)
        assert_all_end(process)


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
def test_a_process_whose_first_thread_has_ended_is_alive():
    code = "threading.Thread(target=stay).start(); ready(); ctypes.CDLL(None).pthread_exit(0)"
    with started(code) as process, open(f"/proc/{process.pid}/stat", "rb", 0) as stat:
        wait_for(lambda: b") Z " in os.pread(stat.fileno(), 200, 0))
        assert process.pid in parents()
