"""What keeps a job from its neighbours, beside its network. Memory runs out only in small cgroups."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.project import USERS, wait_for

_OWN = Path("/proc/self/cgroup")
_FILL = "/usr/bin/python3 -IS -c 'b\"x\" * (400 << 20)'"


def own_group(controller):
    lines = (line.split(":", 2) for line in _OWN.read_text().splitlines() if line)
    paths = [path for _, names, path in lines if controller in names.split(",")]
    if not paths or os.geteuid():
        pytest.skip("needs root and cgroups v1")
    return Path(f"/sys/fs/cgroup/{controller}{paths[0]}")


@pytest.fixture
def groups(project):
    """Hotlap runs in cgroups of the test's, with 300 MiB, and must leave nothing in them."""
    made = [own_group(name) / f"hotlap-test-{os.getpid()}" for name in ("memory", "cpu")]
    for group in made:
        group.mkdir()
        project.prefix[:0] = ["sh", "-ec", f'echo $$ > {group}/cgroup.procs; exec "$@"', "sh"]
    for file in made[0].glob("memory.limit_in_bytes"):
        file.write_text("300M")
    for file in made[0].glob("memory.memsw.limit_in_bytes"):
        file.write_text("300M")
    yield made
    for group in made:
        wait_for(lambda group=group: not (group / "cgroup.procs").read_text())
        group.rmdir()


def runner(project, settings):
    project.write("hotlap.toml", f'[[runners]]\nlabels = ["self-hosted"]\n{settings}')


def cause(project):
    return project.hotlap("why", "last").text


@pytest.mark.parametrize("user", USERS)
def test_the_host_name_and_system_v_objects_are_the_jobs_own(project, user):
    project.use_sandbox(user)
    if os.geteuid() == 0:  # A fault must not rename the real machine.
        project.prefix[:0] = [
            "unshare",
            "--uts",
            "--ipc",
            "sh",
            "-ec",
            'hostname box; ipcmk -Q >&2; "$@"; hostname',
            "sh",
        ]
    steps = """
        - run: |
            echo "$(hostname) $(ipcs | grep -c ^0x)" >> "$TRACE"
            ipcmk -M 4096
            [ ${{ matrix.n }} = 1 ] || hostname renamed || true
        """
    outcome = project.run_steps(steps, "--concurrent-jobs", 1, strategy="{matrix: {n: [1, 2, 3]}}")
    name = os.uname().nodename if os.geteuid() else "box"
    assert outcome.trace == [f"{name} 0"] * 3
    assert os.geteuid() or outcome.out.endswith("box\n")


@pytest.mark.parametrize(
    ("user", "script"), [("root", _FILL), ("plain", "head -c 400M /dev/zero > /dev/shm/full")]
)
def test_without_limits_the_kernel_kills_the_job_and_not_hotlap(project, groups, user, script):
    project.use_sandbox(user)
    project.run_steps(f"- run: |\n    {script}", status=1)
    assert "out of memory: the kernel killed a process of the job" in cause(project)
    assert script != _FILL or re.search(r"at a peak of [12]\d\d\.\d MiB", cause(project))


def test_a_step_that_is_killed_for_another_reason_is_not_out_of_memory(project, groups):
    runner(project, 'memory = "64MiB"\nenforce = true')
    assert "the kernel killed" not in project.run_steps("- run: kill -9 $$", status=1).text


@pytest.mark.parametrize("user", USERS)
def test_a_runners_memory_and_cores_are_held_and_the_job_knows_its_share(project, groups, user):
    project.use_sandbox(user)
    if user == "plain":
        subprocess.run(["chown", "-R", "nobody", *groups], check=True)
    runner(project, 'memory = "64MiB"\ncpus = 1\nenforce = true')
    steps = f"""
        - run: |
            own=$(grep -E ':cpu[:,]' /proc/self/cgroup)
            echo $(nproc) $OMP_NUM_THREADS $(cat {groups[1]}/${{own##*/}}/cpu.cfs_quota_us) >> "$TRACE"
        - run: |
            {_FILL} || exit 3
        """
    outcome = project.run_steps(steps, status=1)
    assert outcome.trace == ["1 1 100000"]
    assert "not enforced" not in outcome.text
    assert "killed a process of the job at a peak of 64" in cause(project)


def test_a_kill_that_a_step_survives_is_in_the_summary(project, groups):
    runner(project, 'memory = "64MiB"\nenforce = true')
    assert "! out of memory" in project.run_steps(f"- run: |\n    {_FILL} || true").text


def test_without_enforce_memory_is_only_reserved(project, groups):
    runner(project, 'memory = "16MiB"')
    project.run_steps(f"- run: |\n    {_FILL.replace('400', '40')}")


def test_limits_that_cannot_be_held_are_in_the_summary(project, groups):
    project.use_sandbox("plain")
    runner(project, 'memory = "64MiB"\ncpus = 1\nenforce = true')
    outcome = project.run_steps('- run: nproc >> "$TRACE"')
    assert outcome.trace == ["1"]
    assert 'the runner\'s "memory" is not enforced' in outcome.text
    assert 'the runner\'s "cpus" is not enforced' in outcome.text
