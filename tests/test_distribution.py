"""Hotlap as users get it, and on real projects. These tests need the package index."""

import glob
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from tests.own_source import copy_of_hotlap
from tests.project import needs
from tests.shared import ROOT


def call(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.usefixtures("package_index")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_hotlap_runs_a_workflow(project, source):
    copy, venv = copy_of_hotlap(project), project.scratch / "venv"
    requirement = f"git+file://{copy}"
    if source == "wheel":
        call(uv.find_uv_bin(), "build", "--wheel", "--python", sys.executable, copy)
        (requirement,) = copy.glob("dist/*.whl")
    call(uv.find_uv_bin(), "venv", "--python", sys.executable, venv)
    call(uv.find_uv_bin(), "pip", "install", "--python", venv, requirement)
    shutil.rmtree(copy)
    project.command = [venv / "bin/hotlap"]
    assert project.run("-C", ROOT / "examples/spirals", "--json").json["conclusion"] == "success"
    assert project.run_steps('- run: echo ran >> "$TRACE"').trace == ["ran"]


@needs("micromamba")
@pytest.mark.usefixtures("package_index")
def test_hotlap_runs_on_condas_newer_python(project):
    """Like uv's, it is built for an old C library, and lacks some of the os module."""
    prefix = project.scratch / "conda"
    call("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "python=3.14")
    call(uv.find_uv_bin(), "pip", "install", "--python", prefix, copy_of_hotlap(project))
    project.command = [prefix / "bin/hotlap"]
    outcome = project.run_steps("""
        - run: echo $((`ps -o sid= -p $$` - $$)) "$(yes | head -1 2>&1)" $(trap -p) >> "$TRACE"
        - {id: fails, run: exit 3, continue-on-error: true}
        - {run: "true", shell: "/no/such/shell {0}", continue-on-error: true}
    """)
    assert outcome.trace == ["0 y trap -- '' SIGPIPE"]
    assert "exit code 3" in outcome.out and "cannot start /no/such/shell" in outcome.out


@pytest.mark.slow
def test_the_example_project_trains_and_tests_a_model(project):
    (run,) = project.run("-C", ROOT / "examples/spirals", "--json").json["runs"]
    assert [job["conclusion"] for job in run["jobs"]] == ["success"] * 6


def test_hotlaps_own_workflow_is_valid_and_starts_on_a_pull_request(project):
    assert project.hotlap("check", ROOT).status == 0
    (workflow,) = project.hotlap("plan", "pull_request", "-C", ROOT, "--json").json["workflows"]
    assert workflow["triggered"] and [job["id"] for job in workflow["jobs"]] == [
        "lint",
        "test",
        "test",
    ]


@pytest.mark.usefixtures("package_index")
def test_hotlaps_own_lint_job_runs_under_hotlap(project):
    assert "5 kept, 0 broken" in project.run("-C", copy_of_hotlap(project), "-j", "lint").out


@pytest.mark.usefixtures("package_index")
def test_autograds_own_workflow_runs_unchanged(project):
    project.use_sandbox()
    if not shutil.which("python3.12") and not glob.glob(
        f"{project.env['PYENV_ROOT']}/versions/3.12*"
    ):
        pytest.skip("needs Python 3.12")
    call(
        sys.executable,
        "-m",
        "pip",
        "download",
        "--no-deps",
        "--no-binary=autograd",
        "autograd==1.9.1",
        cwd=project.scratch,
    )
    call(
        "tar",
        "-xf",
        project.scratch / "autograd-1.9.1.tar.gz",
        "--strip-components=1",
        "-C",
        project.root,
    )
    project.commit()
    (tools := project.scratch / "tools").mkdir()
    for name in ("uv", "uvx"):
        shutil.copy(Path(uv.find_uv_bin()).with_name(name), tools)
    outcome = project.run(
        *("-W", ".github/workflows/test.yml", "-j", "test", "--skip-action", "yezz123/setup-uv"),
        *("--matrix", "platform:ubuntu-latest", "--matrix", "python-version:3.12"),
        env={"PATH": f"{tools}:{project.env['PATH']}"},
    )
    assert "631 passed" in outcome.out
