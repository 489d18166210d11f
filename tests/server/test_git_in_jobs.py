"""What a job's git can push to, and fetch from, the server's repository."""

import pytest

from hotlap.server.triggers.trigger_events import named_pull_requests
from hotlap.source.pull_refs import PullRefs, RefTip
from tests.project import job
from tests.server.serving import Server, pull_request, traces

CHECKOUT = "- uses: actions/checkout@v4\n"
RELEASE = """
on: {push: {branches: [main]}}
jobs:
  release:
    runs-on: self-hosted
    permissions: {contents: write}
    steps:
      - uses: actions/checkout@v4
      - run: |
          git -c user.name=a -c user.email=a@b commit -q --allow-empty -m Pages
          git tag v1
          git push origin v1
          git push $GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git HEAD:refs/heads/gh-pages
  after:
    needs: release
    runs-on: self-hosted
    steps:
      - {uses: actions/checkout@v4, with: {ref: v1}}
      - run: |
          git log -1 --format=%s >> ${{ vars.TRACE }}
          git push origin HEAD:refs/heads/read-only || echo refused >> ${{ vars.TRACE }}
          git push $(git remote get-url origin) HEAD:refs/heads/lost
"""


def test_a_push_reaches_the_remote_with_the_jobs_token_or_fails(project, hub):
    project.use_sandbox()
    project.workflow(RELEASE)
    hub.serve("app", 'statuses = "none"')
    [run] = hub.push()
    assert [one["conclusion"] for one in run["jobs"]] == ["success", "failure"]
    assert hub.git("for-each-ref", "--format=%(refname:short) %(subject)").split("\n") == [
        "gh-pages Pages",
        "main Change files",
        "v1 Pages",
    ]
    assert project.trace == ["Pages", "refused"]
    assert "only the job's copy of the repository" in project.hotlap("logs", 1).out


def test_a_repository_in_a_folder_takes_no_push(project):
    project.git("config", "--global", "core.hooksPath", "/dev/null")
    project.workflow(job(CHECKOUT + "- run: git tag v1; git push origin v1"))
    server = Server(project).start()
    assert server.ended(*server.push())["conclusion"] == "failure"
    assert "its jobs cannot push" in project.hotlap("logs", 1).out


def test_a_local_run_says_what_it_would_have_pushed(project):
    project.use_sandbox()
    push = "- run: git tag v1; git push origin v1 HEAD:refs/heads/gh-pages; git push origin :old"
    project.workflow(job(CHECKOUT + push))
    project.git("branch", "old", sha := project.commit())
    said = project.run().out
    for words in (
        f"pushed {sha[:12]} to refs/tags/v1",
        "to refs/heads/gh-pages",
        "deleted refs/heads/old",
    ):
        assert words in said
    assert (project.git("tag"), len(project.last_run()["jobs"][0]["notes"])) == ("", 3)


def propose(project, hub, number):
    """As GitHub keeps a fork's pull request. Gives its head and its merge commit."""
    project.git("switch", "-q", "--detach", "main")
    project.write("proposed", str(number))
    head = hub.upload(f"refs/pull/{number}/head")["after"]
    project.git("switch", "-q", "--detach", "main")
    project.git("merge", "-q", "--no-ff", "--no-edit", head)
    merge = hub.upload(f"refs/pull/{number}/merge", project.git("rev-parse", "HEAD"))["after"]
    project.git("switch", "-q", "main")
    return head, merge


def fetching(*names):
    return " ".join(
        f"$(git fetch -q origin {one} && git rev-parse FETCH_HEAD || echo no)" for one in names
    )


def test_a_pull_requests_refs_can_be_fetched_on_any_event(project, hub):
    refs = fetching("pull/7/head", "refs/pull/7/merge")
    checkout = "      - {uses: actions/checkout@v4, with: {ref: refs/pull/7/head}}\n"
    project.workflow(traces("[push, issue_comment]", refs) + checkout)
    given = fetching("${{ github.event.pull_request.merge_commit_sha }}")
    project.workflow(traces("pull_request_target", f"{refs} {given}"), "target.yml")
    hub.upload()
    first = propose(project, hub, 7)
    server = hub.serve("token", 'statuses = "none"')
    server.stop()
    server.start()
    comment = {"action": "created", "issue": {"number": 7, "pull_request": {"url": ""}}}
    runs = hub.push()
    second = propose(project, hub, 7)
    runs += hub.happen("issue_comment", comment)
    # GitHub has not yet merged the next commit.
    project.git("switch", "-q", "--detach", second[0])
    third = hub.upload("refs/pull/7/head")["after"]
    runs += hub.happen("issue_comment", comment)
    payload = pull_request(third)
    payload["pull_request"]["merge_commit_sha"] = second[1]
    runs += hub.happen("pull_request", payload)
    runs += hub.happen("issue_comment", comment)
    assert {one["conclusion"] for one in runs} == {"success"}
    own = project.trace[3].split()[1]
    assert [tuple(line.split()) for line in project.trace] == [
        *(first, second, (third, "no")),
        *((third, own, second[1]), (third, own)),
    ]
    assert own not in ("no", second[1])


@pytest.mark.parametrize(("named", "oldest"), [((), False), ((1,), True)])
def test_of_many_pull_requests_a_job_has_the_newest_and_those_that_are_named(named, oldest):
    pulls = PullRefs({f"refs/pull/{n}/head": RefTip("a", "") for n in range(1, 2001)})
    refs = pulls.for_job(named)
    assert (len(refs), "refs/pull/1/head" in refs) == (500 + oldest, oldest)
    assert pulls.outdated(refs | {"refs/pull/2000/head": "b", "refs/pull/2/head": "b"}) == {2000}


def test_an_event_names_pull_requests_in_several_ways():
    inputs = {"a": "12", "b": "refs/pull/13/merge", "c": "#14", "d": "v15", "e": True}
    payload = {"inputs": inputs, "client_payload": {"pr": 16}, "issue": {"number": 17}}
    assert named_pull_requests(payload) == {12, 13, 14, 16}
