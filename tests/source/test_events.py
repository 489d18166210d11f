import json

import pytest

from tests.project import job

EVENTS = (
    "{push: , pull_request: , merge_group: , workflow_dispatch: , schedule: [{cron: 0 4 * * *}]}"
)
DUMP = '- {env: {C: "${{ toJSON(github) }}"}, run: echo "$C" >> "$TRACE"}'


@pytest.fixture
def branch(project):
    """A feature branch with one commit, whose base has moved on."""
    project.workflow(job(DUMP).replace("push", EVENTS))
    project.fork = project.commit("Start")
    project.write("on-main", "")
    project.base = project.commit()
    project.git("update-ref", "refs/remotes/origin/main", project.base)
    project.git("switch", "-qc", "feature/x", project.fork)
    project.write("on-branch", "")
    project.head = project.commit("Add é\n\nWith a body")
    return project


def github(project, *arguments):
    return json.loads("\n".join(project.run(*arguments).trace))


def test_push(branch):
    context = github(branch)
    event = context["event"]
    assert (context["ref"], context["ref_name"]) == ("refs/heads/feature/x", "feature/x")
    assert (context["repository"], context["ref_protected"]) == ("example/widgets", False)
    assert context["sha"] == event["after"] == event["head_commit"]["id"] == branch.head
    assert [commit["message"] for commit in event["commits"]] == ["Add é\n\nWith a body"]
    assert (event["before"], event["created"]) == ("0" * 40, True)
    assert context["workflow_ref"] == "example/widgets/.github/workflows/w.yml@refs/heads/feature/x"


def test_pull_request(branch):
    context = github(branch, "pull_request")
    pull = context["event"]["pull_request"]
    assert (context["ref"], context["ref_name"]) == ("refs/pull/1/merge", "1/merge")
    assert (context["head_ref"], context["base_ref"]) == ("feature/x", "main")
    assert (pull["head"]["sha"], pull["base"]["sha"]) == (branch.head, branch.base)
    assert (context["event"]["action"], pull["title"], pull["changed_files"]) == (
        "opened",
        "Add é",
        1,
    )


def test_merge_group_schedule_and_tag(branch):
    queued = github(branch, "merge_group")
    assert queued["ref"] == f"refs/heads/gh-readonly-queue/main/pr-1-{branch.base}"
    assert queued["event"]["merge_group"]["base_ref"] == "refs/heads/main"
    nightly = github(branch, "schedule")
    assert (nightly["ref"], nightly["ref_protected"]) == ("refs/heads/main", True)
    assert nightly["event"]["schedule"] == "0 4 * * *"
    tagged = github(branch, "--ref", "refs/tags/v1")
    assert (tagged["ref_type"], tagged["ref_name"]) == ("tag", "v1")


def test_a_given_payload_is_completed_and_sets_the_refs(branch):
    payload = {"action": "synchronize", "pull_request": {"number": 77, "base": {"ref": "dev"}}}
    branch.write("../event.json", json.dumps(payload).encode("utf-16"))
    context = github(branch, "pull_request", "-e", "../event.json")
    assert (context["ref"], context["base_ref"]) == ("refs/pull/77/merge", "dev")
    assert context["event"]["pull_request"]["head"]["sha"] == branch.head


def test_path_filters_see_the_three_dot_diff_and_uncommitted_files(branch):
    for path in ("on-main", "on-branch", "untracked"):
        branch.workflow(
            job("- run: x").replace("push", f"{{pull_request: {{paths: [{path}]}}}}"), f"{path}.yml"
        )
    branch.write("untracked", "")

    def started(*arguments):
        plan = branch.hotlap("plan", "pull_request", "--json", *arguments).json
        return {one["path"][18:-4] for one in plan["workflows"] if one["triggered"]} - {"w"}

    assert started() == {"on-branch", "untracked"}
    assert started("--changed-file", "./on-main") == {"on-main"}
    assert started("--base", branch.head) == {"untracked"}


def test_activity_types_filter(branch):
    branch.workflow(job(DUMP).replace("push", "{pull_request: {types: [labeled]}}"))
    assert 'the activity "opened" is not among its types' in branch.run("pull_request").out
    assert github(branch, "-W", ".github/workflows/w.yml")["event"]["action"] == "labeled"


def payload(project, event, types, *arguments):
    project.workflow(job(DUMP).replace("push", f"{{{event}: {{types: [{types}]}}}}"))
    return github(project, event, "--all", *arguments)["event"]


def test_a_synchronized_pull_request_says_what_was_pushed_and_how_many_lines(branch):
    branch.git("update-ref", "refs/remotes/origin/feature/x", branch.head)
    branch.write("on-branch", "one\ntwo\n")
    event = payload(branch, "pull_request", "synchronize")
    pull = event["pull_request"]
    assert (event["before"], event["after"]) == (branch.head, pull["head"]["sha"])
    assert (pull["additions"], pull["deletions"]) == (3, 1)  # with the workflow's first line


def test_an_activity_adds_its_fields_and_changes_its_subject(branch):
    event = payload(branch, "pull_request", "labeled")
    assert event["pull_request"]["labels"] == [event["label"]]
    assert payload(branch, "pull_request", "closed")["pull_request"]["state"] == "closed"
    assert payload(branch, "release", "prereleased")["release"]["prerelease"] is True
    event = payload(branch, "issue_comment", "edited")
    assert event["changes"] == {} and event["comment"]["issue_url"] == event["issue"]["url"]


def test_the_users_payload_decides_the_number_in_links_and_the_label(branch):
    given = {"action": "labeled", "label": {"name": "gpu"}, "pull_request": {"number": 7}}
    file = branch.write("../event.json", json.dumps(given))
    pull = payload(branch, "pull_request", "labeled", "-e", file)["pull_request"]
    assert pull["comments_url"].endswith("/repos/example/widgets/issues/7/comments")
    assert [label["name"] for label in pull["labels"]] == ["gpu"]


def test_a_created_tag_and_a_pushed_one_name_their_kind_and_branch(branch):
    branch.workflow(job(DUMP).replace("push", "[push, create]"))
    created = github(branch, "create", "--ref", "refs/tags/v1")
    assert created["ref"] == "refs/tags/v1"
    assert (created["event"]["ref"], created["event"]["ref_type"]) == ("v1", "tag")
    pushed = github(branch, "push", "--ref", "refs/tags/v1")
    assert pushed["event"]["base_ref"] == "refs/heads/feature/x"


def test_a_workflow_run_is_of_the_followed_workflow_and_has_succeeded_once_it_is_completed(branch):
    run = payload(branch, "workflow_run", "completed], workflows: [Tests")["workflow_run"]
    assert (run["name"], run["conclusion"], run["head_branch"]) == ("Tests", "success", "main")
    assert run["head_repository"]["full_name"] == "example/widgets"
    run = payload(branch, "workflow_run", "requested], workflows: [Tests")["workflow_run"]
    assert (run["status"], run["conclusion"]) == ("queued", None)


def test_a_deleted_ref_is_named_but_the_run_is_on_the_default_branch(branch):
    branch.workflow(job(DUMP).replace("push", "delete"))
    context = github(branch, "delete", "--ref", "refs/tags/v1")
    assert (context["ref"], context["event"]["ref"]) == ("refs/heads/main", "v1")


def test_the_rarer_events_are_about_the_runs_commit(branch):
    paths = {
        "check_suite": "check_suite.head_sha check_suite.conclusion",
        "check_run": "check_run.check_suite.head_sha check_run.head_sha check_run.status",
        "status": "commit.sha state",
        "deployment": "deployment.sha deployment.environment",
        "deployment_status": "deployment.sha deployment_status.state",
        "page_build": "build.commit build.status",
        "registry_package": "registry_package.package_version.target_oid registry_package.name",
        "gollum": "pages[0].sha pages[0].action",
        "discussion_comment": "discussion.category.slug discussion.state",
        "branch_protection_rule": "rule.name rule.admin_enforced",
        "fork": "forkee.name forkee.fork",
    }
    seen = {}
    for event, wanted in paths.items():
        values = " ".join(f"${{{{ github.event.{path} }}}}" for path in wanted.split())
        branch.workflow(job(f'- run: echo $GITHUB_SHA {values} >> "$TRACE"').replace("push", event))
        sha, _, said = branch.run(event).trace[-1].partition(" ")
        seen[event] = said.replace(sha, "SHA")
    assert seen == {
        "check_suite": "SHA success",
        "check_run": "SHA SHA queued",  # It has just been created.
        "status": "SHA success",
        "deployment": "SHA production",
        "deployment_status": "SHA success",
        "page_build": "SHA built",
        "registry_package": "SHA widgets",
        "gollum": "SHA edited",
        "discussion_comment": "general open",
        "branch_protection_rule": "main false",
        "fork": "widgets true",
    }
