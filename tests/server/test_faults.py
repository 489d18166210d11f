"""The dull faults of a real machine: a full disk, restarts, and damaged mirrors."""

import contextlib
import re
import signal

import psutil
import pytest

from tests.project import children_with, job, wait_for
from tests.server.serving import Server, pull_request, traces
from tests.small_disk import small_disk

HOLD = """
    - run: |
        echo began >> ${{ vars.TRACE }}
        until [ -e ${{ vars.TRACE }}.go ]; do sleep 0.1; done
"""


@pytest.fixture
def disk(project):
    with small_disk(project.home) as mounted:
        yield mounted


def metric(server, name):
    return float(re.search(rf"^hotlap_{name} (\S+)", server.http.get("/metrics").text, re.M)[1])


def announce(server, key):
    after = server.project.commit(key)
    return server.webhook(
        "push", {"ref": "refs/heads/main", "before": "0" * 40, "after": after}, key
    )


def test_a_full_disk_loses_no_accepted_push_and_the_server_goes_on_by_itself(project, disk):
    project.workflow(traces("push", "$GITHUB_SHA"))
    project.commit()
    server = Server(project).start()
    reserve = project.home / "reserve"
    wait_for(lambda: reserve.exists() and reserve.stat().st_size > 1 << 20)
    disk.fill()
    assert [announce(server, f"kept {n}").status_code for n in range(3)] == [202] * 3
    wait_for(lambda: metric(server, "disk_short"))
    for path in ("/", "/grid", "/tests", "/workers"):
        assert "No job starts" in server.http.get(path).text

    disk.fill()  # Now the reserve is gone too.
    refused = server.webhook("issues", {"padding": "x" * 500_000}, "refused")
    assert (refused.status_code, server.http.get("/healthz").status_code) == (507, 200)
    disk.free()
    assert [server.ended(run)["conclusion"] for run in wait_for(lambda: three_runs(server))] == [
        "success"
    ] * 3
    assert sorted(project.trace) == sorted(project.git("log", "-3", "--format=%H").split())
    assert server.webhook("issues", {}, "refused").status_code == 202
    wait_for(lambda: not metric(server, "disk_short") and reserve.exists())
    assert "No job starts" not in server.http.get("/").text


def three_runs(server):
    return len(runs := server.get("runs")) == 3 and [run["id"] for run in runs]


def test_a_job_that_fills_the_disk_fails_once_and_harms_nothing_else(project, disk):
    project.workflow(job("- run: echo began >> ${{ vars.TRACE }}; cat /dev/zero > large"))
    server = Server(project).start()
    [run] = server.push()
    assert (server.ended(run)["conclusion"], project.trace) == ("failure", ["began"])
    project.workflow(traces("push", "next"))
    assert server.ended(*server.push())["conclusion"] == "success"


@pytest.mark.parametrize("end", ["", "2> /dev/null"])
def test_a_job_that_another_users_files_fail_runs_again(project, disk, end):
    script = f"head -c 20M /dev/zero > large {end}"
    project.workflow(job(f"    - uses: actions/checkout@v4{HOLD}        {script}"))
    server = Server(project).start()
    [run] = server.push()
    wait_for(lambda: project.trace)
    disk.fill()
    wait_for(lambda: metric(server, "disk_short"))
    (project.shared / "trace.go").touch()
    server.waiting(run, "waiting, since")
    disk.free()
    assert (server.ended(run)["conclusion"], project.trace) == ("success", ["began"] * 2)


def test_a_job_whose_launcher_is_killed_as_it_starts_runs_again(project):
    project.workflow(job("- run: echo ran >> ${{ vars.TRACE }}"))
    server = Server(project).start()
    launchers = children_with("inside.supervisor.launcher", server.process, recursive=True)
    assert launchers
    for process in launchers:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.suspend()
    [run] = server.push()
    wait_for(lambda: list(project.home.glob("**/_temp")))
    for process in launchers:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    assert (server.ended(run)["conclusion"], project.trace) == ("success", ["ran"])


def test_a_signal_lets_jobs_finish_and_an_orderly_stop_costs_no_attempt(project):
    project.workflow(job(HOLD))
    server = Server(project, "[server]\nattempts = 1").start()
    [run] = server.push()
    for count, last in enumerate((signal.SIGTERM, signal.SIGKILL), 1):
        wait_for(lambda count=count: len(project.trace) == count)
        server.process.terminate()
        wait_for(lambda: "Draining" in server.output)
        server.process.send_signal(last)
        server.process.wait()
        server.start()
    wait_for(lambda: len(project.trace) == 3)
    server.process.terminate()
    wait_for(lambda: "Draining" in server.output)
    [later] = server.push()
    server.waiting(later, "draining")
    (project.shared / "trace.go").touch()
    assert project.finish(server.process).status == 0
    assert len(project.trace) == 3
    server.start()
    assert [server.ended(one)["conclusion"] for one in (run, later)] == ["success"] * 2
    assert len(project.trace) == 4


@pytest.mark.parametrize("kinds", [("commit", "tree", "blob"), ("blob",)])
def test_a_mirror_with_emptied_objects_is_fetched_again(project, kinds):
    project.workflow(traces("push", "$(cat data)"))
    project.write("data", "whole")
    server = Server(project).start()
    server.ended(*server.push())
    [mirror] = (project.home / "mirrors").iterdir()
    listed = project.git("cat-file", "--batch-all-objects", "--batch-check").splitlines()
    for sha, kind, _ in map(str.split, listed):
        if kind in kinds:
            (mirror / "objects" / sha[:2] / sha[2:]).unlink()
            (mirror / "objects" / sha[:2] / sha[2:]).touch()
    assert server.ended(*server.push())["conclusion"] == "success"
    assert project.trace == ["whole"] * 2


def test_an_approval_that_nobody_gives_expires(project):
    project.workflow(traces("[push, pull_request]", "deployed", environment="live"))
    protected = 'forge = "github"\nstatuses = "none"\nprotected-environments = ["live"]'
    server = Server(project, "[server]\napproval-timeout = 1", protected).start()
    [own] = server.push()
    [fork] = server.deliver("pull_request", pull_request(project.commit(), "other/widgets"))
    assert "nobody approved it within" in server.ended(fork)["reason"]
    assert "nobody approved it within" in server.ended(own)["jobs"][0]["reason"]
    assert (server.run(own)["conclusion"], project.trace) == ("failure", [])
