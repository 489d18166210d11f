import hashlib
import textwrap

from tests.runner.github_api.client import answers, ask, notes, on_pull_request, step
from tests.server.serving import Server

COMMENT = ("POST issues/1/comments", {"body": "Hello"})


def test_later_jobs_see_a_comment_and_the_summary_has_it_in_full_but_masked(branch, stand_in):
    long = "x" * 500
    edit = ("PATCH issues/comments/<id>", {"body": f"${{{{ secrets.KEY }}}}\n{long}"})
    jobs = {
        "a:": step(COMMENT, "DELETE issues/comments/<id>", COMMENT, edit),
        "b:\n    needs: a": step("GET issues/1/comments"),
    }
    parts = (
        f"  {key}\n    runs-on: self-hosted\n    steps:\n{textwrap.indent(steps, '    ')}"
        for key, steps in jobs.items()
    )
    branch.workflow("on: pull_request\njobs:\n" + "".join(parts))
    outcome = branch.run("pull_request", "-s", "KEY=hunter2-hunter2")
    assert [one.status for one in answers(outcome)] == [201, 204, 201, 200, 200]
    assert [one["body"] for one in answers(outcome)[-1].body] == [f"***\n{long}"]
    for text in (outcome.out, branch.hotlap("show").out):
        assert "Not sent to GitHub: update comment (#1)" in text
        assert long in text and "hunter2" not in text
    assert stand_in.seen == []


def test_labels_statuses_check_runs_and_releases_are_read_back(branch):
    remark = {
        "path": "a",
        "start_line": 1,
        "end_line": 1,
        "annotation_level": "notice",
        "message": "m",
    }
    output = {"output": {"title": "T", "summary": "S", "annotations": [remark]}}
    *_, labels, status, checks, release = ask(
        branch,
        ("POST issues/1/labels", {"labels": ["size/L", "bug"]}),
        "DELETE issues/1/labels/given",
        (f"POST statuses/{branch.head}", {"state": "failure", "context": "lint"}),
        (f"POST statuses/{branch.head}", {"state": "success", "context": "lint"}),
        ("POST check-runs", {"name": "tests", "head_sha": branch.head, **output}),
        ("PATCH check-runs/<id>", {"conclusion": "neutral", **output}),
        ("POST releases", {"tag_name": "v2", "body": "Notes"}),
        ("POST releases/<id>/assets?name=w.whl", "wheel"),
        "GET issues/1/labels",
        f"GET commits/{branch.head}/status",
        f"GET commits/{branch.head}/check-runs",
        "GET releases/tags/v2",
        flags=("--label", "given"),
    )
    assert [one["name"] for one in labels.body] == ["size/L", "bug"]
    assert (status.body["state"], status.body["total_count"]) == ("success", 1)
    (check,) = checks.body["check_runs"]
    assert (check["status"], check["output"]["annotations_count"]) == ("completed", 2)
    assert release.body["assets"][0]["digest"] == f"sha256:{hashlib.sha256(b'wheel').hexdigest()}"


def test_what_github_would_refuse_is_refused_and_not_recorded(branch):
    refused = ask(
        branch,
        ("POST issues/1/comments", {}),
        ("POST issues/1/comments", {"body": 1}),
        ("POST issues/1/comments", {"body": "x" * 65_537}),
        ("POST issues/1/labels", {"labels": "bug"}),
        (f"POST statuses/{branch.head}", {"state": "green"}),
        ("POST pulls/1/comments", {"body": "b", "path": "unchanged", "line": 1}),
        ("POST issues/1/comments", "{"),
        ("POST issues/7/comments", {"body": "b"}),
        (*COMMENT, {"Authorization": ""}),
        (*COMMENT, {"Authorization": "token ghs_hotlap" + "0" * 30}),
    )
    assert [one.status for one in refused] == [*[422] * 6, 400, 404, 401, 401]
    assert branch.last_run()["jobs"][0]["api_writes"] == []


def test_permissions_limit_writes_and_a_private_repositorys_reads(branch):
    asked = (COMMENT, "GET pulls/1/files", (f"POST statuses/{branch.head}", {"state": "success"}))
    public = ask(branch, *asked, permissions="{statuses: write, issues: read}")
    assert [one.status for one in public] == [403, 200, 201]
    assert public[0].body["message"] == "Resource not accessible by integration"
    assert '"pull-requests: write"' in notes(branch)
    event = branch.write("../event.json", '{"repository": {"private": true}}')
    private = ask(branch, *asked, flags=("-e", event), permissions="{issues: write}")
    assert [one.status for one in private] == [201, 403, 403]


def test_a_called_workflow_has_its_callers_permissions(branch):
    called = "on: workflow_call\njobs:\n  a:\n    runs-on: self-hosted\n    steps:\n    "
    branch.workflow(called + step(COMMENT), "called.yml")
    call = "jobs: {a: {uses: ./.github/workflows/called.yml}}"
    branch.workflow(f"on: pull_request\npermissions: read-all\n{call}")
    assert [one.status for one in answers(branch.run("pull_request"))] == [403]


def test_a_resumed_job_has_a_token_that_works_and_finds_its_comment(branch):
    export = '- run: echo "KEPT=${{ github.token }}" >> "$GITHUB_ENV"\n'
    gate = f'- run: test -e {branch.shared}/go -a "$KEPT" = ${{{{ github.token }}}}\n'
    on_pull_request(branch, export + step(COMMENT) + gate + step("GET issues/1/comments"), status=1)
    (branch.shared / "go").touch()
    outcome = branch.hotlap("rerun", "last", "--from-step")
    assert outcome.status == 0, outcome.text
    _, listed = answers(outcome)
    assert [one["body"] for one in listed.body] == ["Hello"]


def test_the_dashboard_shows_a_write_as_text(branch):
    ask(branch, ("POST issues/1/comments", {"body": "<img src=x> 0.93"}))
    server = Server(branch).start()
    for page in ("/runs/1", "/runs/1/jobs/1"):
        assert "&lt;img src=x&gt; 0.93" in server.http.get(page).text
    server.stop()


def test_edits_and_removals_are_seen_by_later_reads(branch):
    _, edited, _, emptied, _, _, reactions, _, no_reactions, _, remarks = ask(
        branch,
        ("PUT issues/1/labels", {"labels": ["bug"]}),
        ("PATCH issues/1", {"title": "Other", "labels": ["gpu"]}),
        "DELETE issues/1/labels",
        "GET issues/1/labels",
        COMMENT,
        ("POST issues/comments/<id>/reactions", {"content": "eyes"}),
        "GET issues/comments/<first>/reactions",
        "DELETE issues/comments/<first>/reactions/<id>",
        "GET issues/comments/<first>/reactions",
        (f"POST commits/{branch.head}/comments", {"body": "Slower"}),
        f"GET commits/{branch.head}/comments",
        flags=("--label", "given"),
    )
    assert edited.body["title"] == "Other"
    assert [one["name"] for one in edited.body["labels"]] == ["gpu"]
    assert [one["content"] for one in reactions.body] == ["eyes"]
    assert (emptied.body, no_reactions.body) == ([], [])
    assert [one["body"] for one in remarks.body] == ["Slower"]


def test_a_release_is_the_latest_once_it_is_no_draft_and_until_it_is_deleted(branch):
    asked = ask(
        branch,
        ("POST releases", {"tag_name": "v2", "draft": True}),
        "GET releases/latest",
        ("PATCH releases/<first>", {"draft": False}),
        "GET releases/latest",
        ("POST releases", {"tag_name": "v2"}),
        ("POST releases/<first>/assets?name=w.whl", "wheel"),
        ("POST releases/<first>/assets?name=w.whl", "wheel"),
        "DELETE releases/assets/<id>",
        "GET releases/<first>/assets",
        "DELETE releases/<first>",
        "GET releases/latest",
    )
    assert [one.status for one in asked] == [201, 404, 200, 200, 422, 201, 422, 204, 200, 204, 404]
    assert (asked[3].body["tag_name"], asked[8].body) == ("v2", [])
