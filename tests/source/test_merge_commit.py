"""A pull request's commit is a merge, so `git diff HEAD^1` in a job has all of its changes."""

import pytest

from tests.project import job
from tests.server.serving import Server

STEPS = """
- {uses: actions/checkout@v4, with: {fetch-depth: 2}}
- {uses: actions/checkout@v4, with: {path: head, ref: "${{ github.head_ref }}"}}
- run: |
    sh check; sh head/check
    test "$(git rev-parse HEAD)" = "$GITHUB_SHA"
    test "$GITHUB_SHA" = ${{ github.event.pull_request.merge_commit_sha }}
    for head in $(git rev-parse HEAD^2) $(git -C head rev-parse HEAD) $(git ls-remote origin refs/pull/1/head | cut -f1); do
      test $head = ${{ github.event.pull_request.head.sha }}
    done
    echo $(git log -1 --format=%s HEAD^1) $(git diff --name-only HEAD^1) >> "$TRACE"
"""


@pytest.fixture
def project(project):
    project.workflow(job(STEPS).replace("on: push", "on: pull_request"))
    project.write("check", "true")
    project.git("update-ref", "refs/remotes/origin/main", project.commit("base"))
    project.git("switch", "-qc", "topic")
    for name in ("first", "second"):
        project.write(name, "")
        project.commit()
    return project


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_first_parent_is_the_base_and_the_second_the_head(project, is_remote):
    project.write("uncommitted", "")
    flags, env = (["--remote"], Server(project).start().client_env) if is_remote else ([], {})
    assert project.run("pull_request", *flags, env=env).trace == ["base first second uncommitted"]


def test_a_resumed_job_gets_the_edits_in_the_merge_and_in_the_head(project):
    project.write("check", "false")
    project.run("pull_request", status=1)
    project.write("check", ": mended")
    resumed = project.hotlap("rerun", "last", "--from-step")
    assert resumed.trace == ["base check first second"], resumed.text
