"""Cgroups v2, against plain folders and a stand-in for systemd. `test_limits.py` has a real v1."""

import os

import pytest

from hotlap.sandbox import cgroups
from hotlap.sandbox.cgroups import JobCgroups

PID, GIB = 4242, 1 << 30
# Starts the scope as a user's manager does when only the memory controller is delegated to it.
_BUSCTL = """#!/bin/sh
cd "$(dirname "$0")"
echo "$@" > arguments
mkdir "tree/$9"
echo 1073741824 > "tree/$9/memory.max"
echo "0::/$9" > proc/4242/cgroup
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    """The group that Hotlap starts in."""
    (group := tmp_path / "tree/own").mkdir(parents=True)
    files = {"procs": os.getpid(), "controllers": "cpu memory", "subtree_control": "", "type": ""}
    for name, text in files.items():
        (group / f"cgroup.{name}").write_text(str(text))
    for process in ("self", PID):
        (tmp_path / f"proc/{process}").mkdir(parents=True)
        (tmp_path / f"proc/{process}/cgroup").write_text("0::/own\n")
    mount = f"35 24 0:30 / {tmp_path}/tree rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
    (tmp_path / "proc/self/mountinfo").write_text(mount)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return group


def with_systemd(tmp_path, monkeypatch, busctl):
    monkeypatch.setattr(cgroups, "_has_systemd", lambda: True)
    (tmp_path / "busctl").write_text(busctl)
    (tmp_path / "busctl").chmod(0o755)
    return JobCgroups(PID, tmp_path / "proc")


def test_hotlap_moves_aside_in_its_own_group_and_makes_the_jobs_beside_it(
    own, tmp_path, monkeypatch
):
    monkeypatch.setattr(cgroups, "_has_systemd", lambda: False)
    job = JobCgroups(PID, tmp_path / "proc")
    assert job.hold(GIB, 3) == {}
    assert job.memory.parent == own
    assert {file.name: file.read_text() for file in job.memory.iterdir()} == {
        "memory.max": str(GIB),
        "memory.swap.max": "0",
        "cpu.max": "300000 100000",
        "cgroup.procs": str(PID),
    }
    assert (own / "hotlap-main/cgroup.procs").read_text() == str(os.getpid())


def test_systemd_is_asked_for_a_scope_and_only_what_it_holds_counts(own, tmp_path, monkeypatch):
    job = with_systemd(tmp_path, monkeypatch, _BUSCTL)
    assert job.hold(GIB, 2) == {"cpu": "the cpu controller is not delegated to this user"}
    assert (tmp_path / "arguments").read_text().partition("Manager ")[2] == (
        f"StartTransientUnit ssa(sv)a(sa(sv)) {job.memory.name} fail 6 PIDs au 1 {PID} "
        "CollectMode s inactive-or-failed Delegate b true "
        f"MemoryMax t {GIB} MemorySwapMax t 0 CPUQuotaPerSecUSec t 2000000 0\n"
    )
    assert not (own / "hotlap-main").exists()


def test_systemds_refusal_is_the_obstacle(own, tmp_path, monkeypatch):
    job = with_systemd(tmp_path, monkeypatch, "#!/bin/sh\necho No medium found >&2; exit 1")
    assert job.hold(GIB, 0) == {"memory": "systemd gives no cgroup: No medium found"}
