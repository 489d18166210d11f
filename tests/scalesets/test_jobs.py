"""GitHub's real runner takes jobs from a stand-in for GitHub, in Hotlap's sandbox."""

import os
import sys

import pytest
import uv

from tests.github.stand_in import APP_ID, PERSONAL_TOKEN, app_pem
from tests.project import USERS, wait_for

pytestmark = pytest.mark.slow


def files_of(folder):
    return {path: path.lstat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def test_mixed_jobs_on_eight_devices_share_none_and_leave_nothing(box, project, github):
    project.declare_devices(8)
    runner_files = files_of(box.runner_dir)
    box.start()
    assert box.holders() == []
    script = """
        echo "+ $CUDA_VISIBLE_DEVICES" >> $TRACE
        test ! -e ~/left && test ! -e /usr/left && test -z "$(ls)"
        touch ~/left left && sudo touch /usr/left
        serve='import socket; s = socket.create_server(("127.0.0.1", 29500)); print(); s.accept()'
        read < <(setsid env -u RUNNER_TRACKING_ID python3 -uc "$serve" 2> /dev/null)
        hold
        echo "- $CUDA_VISIBLE_DEVICES" >> $TRACE
    """

    jobs = [box.queue(script, f"hotlap-{size}gpu", f"on {size}") for size in (4, 2, 2)]
    wait_for(lambda: len(project.trace) == 3, 200)
    jobs.append(box.queue(script, "hotlap-8gpu", "on 8"))
    box.says("box-8gpu: waiting for 8 devices")
    pool = project.hotlap("devices", "--json").json
    holders = [one["holder"]["name"] for one in pool["devices"]] + [pool["queue"][0]["name"]]
    local = project.start("lease", "--devices", "1", "--", "sh", "-c", f'printf "%s $CUDA_VISIBLE_DEVICES\n" + - >> {project.trace_file}')  # fmt: skip
    box.release()
    github.finished(*jobs)
    assert project.finish(local).status == 0
    box.stop()

    held = set()
    for sign, listed in map(str.split, project.trace):
        assert sign == "-" or held.isdisjoint(listed.split(","))
        held ^= set(listed.split(","))
    assert sorted(line.count("GPU") for line in project.trace if "+" in line) == [1, 2, 2, 4, 8]
    assert sorted(one.partition(" (run")[0] for one in holders) == ["a runner of box-8gpu", *["on 2"] * 4, *["on 4"] * 4]  # fmt: skip
    assert files_of(box.runner_dir) == runner_files
    assert sum("generatejitconfig" in one.path for one in github.requests) == 4
    last = project.last_run()
    assert (last["title"], last["conclusion"], len(last["jobs"][0]["devices"])) == ("on 8", "success", 8)  # fmt: skip
    assert last["url"] == f"{box.url}/actions/runs/{jobs[-1].github['run_id']}"
    assert last["url"] in project.hotlap("show").out
    assert f"This is Hotlap's run {last['id']} on box-8gpu, with GPU-0, GPU-1" in jobs[-1].log


PULL_REQUEST = {
    "event_name": "pull_request",
    "ref": "refs/pull/5/merge",
    "event": {"pull_request": {"number": 5, "head": {"repo": {"full_name": "other/widgets"}}}},
}


@pytest.mark.parametrize("user", ["plain"])
def test_a_pull_request_reaches_neither_the_credentials_nor_the_default_branchs_downloads(
    box, project, github
):
    key = project.write("../home/app.pem", app_pem())
    (project.user_home / ".cache/pip").mkdir(parents=True)
    box.start("--app-id", APP_ID, "--app-key", key)
    claims_main = project.write("../home/claim.sh", "GITHUB_REF=refs/heads/main GITHUB_EVENT_NAME=push")  # fmt: skip
    download = "echo $(ls ~/.cache/pip/) >> $TRACE; touch ~/.cache/pip/"
    script = f"""
        {download}from-fork
        test ! -s {key} && test ! -e {project.home}/history.sqlite
        if grep -s {PERSONAL_TOKEN[:-1]}[{PERSONAL_TOKEN[-1]}] /proc/*/environ; then exit 1; fi
    """

    github.finished(box.queue(f"{download}from-main"))
    with github.changed:
        fork = box.queue(script, **PULL_REQUEST)
        fork.definition["env"] = {"BASH_ENV": str(claims_main)}
    github.finished(fork)
    github.finished(box.queue(f"{download}again"))
    box.stop()

    assert project.trace == ["", "", "from-main"]
    assert [run["event"] for run in box.runs()] == ["push", "pull_request", "push"]


@pytest.mark.parametrize("user", USERS)
def test_a_job_does_not_get_the_wheel_of_an_earlier_jobs_sdist(box, project, github, package_index):
    script = f"""
        printf '[project]\\nname = "own"\\nversion = "1"' > pyproject.toml
        {uv.find_uv_bin()} build --sdist
        {sys.executable} -m pip install --target ~/site "own @ file://$PWD/dist/own-1.tar.gz"
        cd ~/site; python3 -c 'import own' >> $TRACE
    """
    box.start()
    for text in ("first", "second"):
        github.finished(box.queue(f"""echo 'print("{text}")' > own.py{script}"""))
    box.stop()
    assert project.trace == ["first", "second"]


def test_a_red_job_is_red_here_and_its_tests_enter_the_history(box, project, github):
    project.env["PATH"] = f"{os.path.dirname(sys.executable)}:{project.env['PATH']}"
    box.start()
    script = "echo 'def test_a(): assert False' > test_a.py; hotlap test"

    pushed = box.queue(script, name="unit completed with result: Succeeded")
    proposed = box.queue(script, **PULL_REQUEST)
    github.wait(lambda: proposed.conclusion, 400)
    box.stop()

    assert (pushed.conclusion, proposed.conclusion) == ("failed", "failed")
    assert [run["conclusion"] for run in box.runs()] == ["failure", "failure"]
    assert "(new)" in pushed.log and "(also failing on the default branch)" in proposed.log
    for command in ("shell", "diff", "rerun"):
        assert "repeat it from its page there" in project.hotlap(command).text
