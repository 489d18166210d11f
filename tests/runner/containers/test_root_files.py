"""What containers write as root neither stops a plain user's job nor outlasts its checkout."""

import pytest

from tests.docker import uses_docker
from tests.local.test_going_back import CHECKOUT, resume

pytestmark = uses_docker

BUILD = "mkdir -p build; cp src/* build"
BUILD_IN_DOCKER = f"""docker run --rm -v "$PWD:/w" -w /w busybox sh -c '{BUILD}'"""


@pytest.fixture(autouse=True)
def source(project, docker):
    project.use_sandbox("plain")
    project.write("src/old", "old\n")
    project.write("src/check", "false\n")


def test_a_checkout_in_a_container_clears_them_and_goes_beneath_them(project):
    steps = f"""
        - run: mkdir early deps; touch early/file
        - {{uses: actions/checkout@v4, with: {{path: deps/own}}}}
        - run: test -e deps/own/src/old
        - uses: actions/checkout@v4
        - run: test ! -e early && test ! -e deps && {{ {BUILD}; }}
        - uses: actions/checkout@v4
        - run: test ! -e build
        """
    project.run_steps(steps, container="busybox")


def test_a_checkout_on_the_host_fails_on_them_as_on_github(project):
    outcome = project.run_steps(f"{CHECKOUT}- run: {BUILD_IN_DOCKER}\n{CHECKOUT}", status=1)
    assert "Cannot remove build" in outcome.out


@pytest.mark.parametrize(
    ("build", "keys"),
    [(BUILD, {"container": "busybox"}), (BUILD_IN_DOCKER, {})],
    ids=["container", "host"],
)
def test_what_was_built_from_a_removed_file_is_gone_in_a_resumed_job(project, build, keys):
    steps = f"{CHECKOUT}- run: {build}\n- run: echo build/*; sh src/check"
    project.run_steps(steps, status=1, **keys)
    (project.root / "src/old").unlink()
    project.write("src/check", "true\n")
    assert "[a] build/check\n" in resume(project).out


def test_a_resumed_job_gets_edits_in_folders_that_its_container_took(project):
    steps = f"{CHECKOUT}- run: chown -R 0:0 . $RUNNER_TEMP\n- run: sh src/check"
    project.run_steps(steps, container="busybox", status=1)
    assert "Set up job" not in resume(project, status=1).err
    project.write("src/check", "true\n")
    assert 'resumed at "Run sh src/check"' in resume(project).out


def test_a_resumed_job_on_the_host_still_meets_them(project):
    steps = f"{CHECKOUT}- run: {BUILD_IN_DOCKER}\n- run: sh other && rm -r build"
    project.run_steps(steps, status=1)
    project.write("other", "true\n")
    assert "Permission denied" in resume(project, status=1).out
