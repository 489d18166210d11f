"""A status's name that several runs share shows the worst of them."""

import pytest

from hotlap.store.database import MIGRATIONS, Database
from hotlap.store.server import statuses
from hotlap.store.server.statuses import StatusName
from tests.project import job
from tests.server.serving import pull_request, traces

NAME = StatusName("example/widgets", "a" * 40, "hotlap / CI (push)")


def test_a_green_file_does_not_hide_a_red_one_of_the_same_name(project, hub):
    project.workflow("name: CI\n" + job("- run: test -e ${{ vars.TRACE }}.mended"), "a.yml")
    project.workflow("name: CI 🚀\n" + job("- run: 'true'"), "b.yml")
    server = hub.serve("token")
    red, green = hub.push()
    assert (red["conclusion"], green["conclusion"]) == ("failure", "success")
    [(name, states)] = hub.statuses(red["sha"]).items()
    assert (name, states[-1], "success" in states) == ("hotlap / CI (push)", "failure", False)
    assert hub.requests("POST .*/statuses/.*")[-1].body["target_url"] == f"{server.url}/runs/1"

    (project.shared / "trace.mended").touch()
    server.ended(server.post("runs/1/rerun")["id"])
    assert hub.statuses(red["sha"])[name][-1] == "success"


def test_a_tag_that_skips_its_jobs_leaves_the_commit_red(project, hub):
    project.workflow("name: CI\n" + job("- run: exit 1", **{"if": "github.ref_type != 'tag'"}))
    hub.serve("token", 'statuses = "jobs"')
    [red] = hub.push()
    [skipped] = hub.push("refs/tags/v1", red["sha"])
    assert skipped["conclusion"] == "skipped"
    assert {name: states[-1] for name, states in hub.statuses(red["sha"]).items()} == {
        "hotlap / CI (push)": "failure",
        "hotlap / CI / a (push)": "failure",
    }


def test_a_pull_request_and_its_merge_group_share_a_name(project, hub, openapi):
    project.workflow("name: CI\n" + traces("[pull_request, merge_group]", ""))
    hub.upload()
    head = hub.upload("refs/heads/topic")["after"]
    queued = hub.upload(ref := "refs/heads/gh-readonly-queue/main/pr-7")["after"]
    hub.serve("token")
    hub.happen("pull_request", pull_request(head))
    group = {"head_sha": queued, "head_ref": ref, "base_ref": "refs/heads/main"}
    hub.happen("merge_group", {"action": "checks_requested", "merge_group": group})
    for sha, event in ((head, "pull_request"), (queued, "merge_group")):
        assert {name: states[-1] for name, states in hub.statuses(sha).items()} == {
            f"hotlap / CI ({event})": "success",
            "hotlap / CI (merge)": "success",
        }
    openapi.check(hub.seen)


def add_run(database, jobs, ref="main", first_attempt=None):
    run = database.value(
        "INSERT INTO runs (identity, repository, path, workflow, number, event, ref, sha, started, "
        "first_attempt) VALUES ('', '', 'ci.yml', 'CI', 1, 'push', ?, '', 0, ?) RETURNING id",
        *(ref, first_attempt),
    )
    for number, (name, conclusion) in enumerate(jobs.items(), 1):
        insert = "INSERT INTO jobs (run, number, id, name, matrix, conclusion) VALUES (?,?,?,?,?,?)"
        database.execute(insert, run, number, name, name, "null", conclusion)
    return run


def report(database, state, jobs, name=NAME, **about):
    statuses.put_result(database, name, add_run(database, jobs, **about), 0, state, state)


def shown(database):
    return statuses.oldest_unsent(database, NAME.repository, 0).shown.state


RED = {"lint": "success", "test": "failure"}
GREEN = {"lint": "success", "test": "success"}
PARTLY = {"lint": "success", "test": "skipped"}


@pytest.mark.parametrize(
    ("state", "jobs", "about", "expected"),
    [
        ("success", GREEN, {}, "success"),
        ("running", {}, {}, "running"),
        ("success", PARTLY, {}, "failure"),  # as when a label starts the workflow again
        ("success", {"lint": "success"}, {}, "failure"),
        ("skipped", {}, {}, "failure"),
        ("success", PARTLY, {"first_attempt": 1}, "success"),
        ("success", GREEN, {"ref": "v1"}, "failure"),
        ("running", {}, {"ref": "v1"}, "failure"),
        ("success", GREEN, {"ref": "v1", "name": NAME._replace(context="hotlap / ci (push)")}, "failure"),
    ],
)  # fmt: skip
def test_a_failure_stands_until_its_work_is_done_again(tmp_path, state, jobs, about, expected):
    database = Database(tmp_path)
    report(database, "failure", RED)
    report(database, state, jobs, **about)
    for skip in range(2):
        assert statuses.oldest_unsent(database, NAME.repository, skip).shown.state == expected


def test_a_name_is_pending_until_its_last_run_ends(tmp_path):
    database = Database(tmp_path)
    report(database, "running", {})
    report(database, "skipped", {})
    assert shown(database) == "running"
    statuses.finish_results(database, 1, "cancelled", "")
    assert shown(database) == "cancelled"


def test_a_failure_outlasts_its_run_and_a_success_does_not(tmp_path):
    database = Database(tmp_path)
    report(database, "success", GREEN)
    database.execute("DELETE FROM runs")
    assert not database.rows("SELECT * FROM statuses")
    report(database, "failure", RED)
    database.execute("DELETE FROM runs")
    report(database, "success", GREEN, ref="v1")
    assert shown(database) == "failure"


def test_the_statuses_of_the_earlier_table_are_kept(tmp_path):
    before = next(n for n, script in enumerate(MIGRATIONS) if "status_results" in script)
    old = Database(tmp_path, MIGRATIONS[:before])
    run, insert = add_run(old, RED), "INSERT INTO statuses VALUES (?,?,?,?,?,?,?,?)"
    old.execute(insert, *NAME, run, "failure", "Failure", "/runs/1", None)
    old.execute(insert, *NAME[:2], "of a job", run, "pending", "In progress", "/runs/1/jobs/2", 5)
    old.close()

    database = Database(tmp_path)
    unsent = statuses.oldest_unsent(database, NAME.repository, 1)
    assert (unsent.name.context, unsent.shown.link) == ("of a job", "/runs/1/jobs/2")
    statuses.mark_sent(database, unsent, None)
    report(database, "success", GREEN, ref="v1")
    assert statuses.oldest_unsent(database, NAME.repository, 0) is None  # It is still red.
