"""`--pr`. The stand-in gives the payload, and a folder stands in for GitHub's repository."""

import pytest

from tests.project import USERS, job
from tests.runner.github_api.client import answers, step

SHOW = """
- uses: actions/checkout@v4
  with: {fetch-depth: 0}
- run: |
    echo $GITHUB_REF $GITHUB_SHA $(ls) "[${{ secrets.KEY }}]" >> "$TRACE"
    git rev-parse origin/main >> "$TRACE"
    test -e "$TRACE.go"
"""


def open_pull_request(project, stand_in, steps, head_repository="example/widgets"):
    """Gives the base's tip and the merge commit."""
    hub = project.on_github("example/widgets.git")
    project.git("remote", "set-url", "origin", f"{stand_in.url}/example/widgets.git")
    project.git("config", "--global", f"url.file://{project.github}/.insteadOf", f"{stand_in.url}/")
    start = hub.commit("Start")
    project.git("pull", "-q", "origin", "main")
    project.write("mine", "")
    hub.git("checkout", "-qb", "theirs")
    hub.workflow(job(steps).replace("on: push", "on: pull_request"))
    hub.write("proposed", "")
    head = hub.commit("Propose")
    hub.git("checkout", "-q", "main")
    hub.write("newer", "")
    base = hub.commit("Move on")
    hub.git("checkout", "-q", "--detach")
    hub.git("merge", "-q", "--no-edit", "theirs")
    hub.git("update-ref", "refs/pull/7/merge", "HEAD")
    branch = "theirs" if head_repository == "example/widgets" else "main"
    stand_in.answers["/api/v3/repos/example/widgets/pulls/7"] = (200, {}, {
        "number": 7, "title": "Real", "user": {"login": "author"},
        "head": {"ref": branch, "sha": head, "repo": {"full_name": head_repository}},
        "base": {"ref": "main", "sha": start, "repo": {"full_name": "example/widgets"}},
    })  # fmt: skip
    return base, hub.git("rev-parse", "HEAD")


@pytest.mark.parametrize("user", USERS)
def test_its_merge_commit_runs_and_resumes_and_the_clone_is_left_alone(project, stand_in, user):
    base, merge = open_pull_request(project, stand_in, SHOW)
    before = [project.git(one) for one in ("status", "show-ref")]
    project.use_sandbox(user)
    flags = ("--pr", 7, "-W", ".github/workflows/w.yml", "-s", "KEY=given")
    expected = [f"refs/pull/7/merge {merge} newer proposed [given]", base]
    assert project.run(*flags, env={"GH_TOKEN": "ghp_mine"}, status=1).trace == expected
    assert [authorization for *_, authorization in stand_in.seen] == ["Bearer ghp_mine"]
    (project.shared / "trace.go").touch()
    resumed = project.hotlap("rerun", "--from-step", "-s", "KEY=given")
    assert (resumed.status, resumed.trace) == (0, expected * 2), resumed.text
    assert [project.git(one) for one in ("status", "show-ref")] == before


def test_a_forks_gets_no_secrets_and_can_only_read(project, stand_in):
    asking = step("GET pulls/7/files", ("POST issues/7/comments", {"body": "b"}))
    check = '- run: test -z "${{ secrets.KEY }}"\n'
    open_pull_request(project, stand_in, asking + check, "author/widgets")
    outcome = project.run("--pr", 7, "-s", "KEY=given")
    files, comment = answers(outcome)
    assert [one["filename"] for one in files.body] == [".github/workflows/w.yml", "proposed"]
    assert comment.status == 403
    assert "gets none of your secrets" in outcome.out


def test_paths_in_the_settings_lead_into_the_users_own_tree(project, stand_in):
    open_pull_request(project, stand_in, "- uses: org/tool@v1")
    own = """{using: composite, steps: [{shell: sh, run: 'echo own > "$TRACE"'}]}"""
    project.write("tool/action.yml", f"runs: {own}")
    project.write("hotlap.toml", '[actions.replace]\n"org/tool" = "./tool"')
    assert project.run("--pr", 7).trace == ["own"]


def test_one_that_is_missing_or_has_no_merge_commit_is_an_error(project, stand_in):
    open_pull_request(project, stand_in, SHOW)
    assert "answered 404" in project.run("--pr", 8, status=2).err
    project.on_github("example/widgets.git").git("update-ref", "-d", "refs/pull/7/merge")
    assert "cannot fetch refs/pull/7/merge" in project.run("--pr", 7, status=2).err
