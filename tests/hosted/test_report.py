"""`hotlap action report` with the variables that GitHub gives it, and a stand-in for its API."""

import json
import os

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from hotlap.cli.commands.testing.action import command
from hotlap.common.errors import HotlapError
from hotlap.hosted.job_results import JobResults, write_results
from hotlap.testing.history.client import past_results
from hotlap.testing.results import CaseAttempt, CaseResult, Shard, SuiteReport, digest_of
from tests.github.stand_in import PERSONAL_TOKEN, GitHub

PASSED = '{"test": {"result": "success", "outputs": {}}}'


class Hosted:
    def __init__(self, folder, github):
        self.folder, self.comments = folder, []
        self.results = folder / "results"
        self.results.mkdir()
        self.env = {
            "GITHUB_SERVER_URL": "https://github.com",
            "GITHUB_API_URL": github.api_url,
            "GITHUB_REPOSITORY": "example/widgets",
            "GITHUB_WORKFLOW": "CI",
            "GITHUB_WORKFLOW_REF": "example/widgets/.github/workflows/ci.yml@refs/heads/main",
            "GITHUB_RUN_NUMBER": "1",
            "GITHUB_EVENT_PATH": str(folder / "event.json"),
            "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
            "HOTLAP_GITHUB_TOKEN": PERSONAL_TOKEN,
        }
        issues = "/repos/example/widgets/issues"
        github.route(f"GET {issues}/7/comments")(lambda _: (200, self.comments))
        github.route(f"POST {issues}/7/comments")(self._create)
        github.route(rf"PATCH {issues}/comments/(\d+)")(self._edit)
        github.route("GET /user")(lambda _: (403, {"message": "Not accessible by integration"}))

    def _create(self, request):
        self.comments.append({"id": len(self.comments), "user": {"type": "Bot"}} | request.body)
        return 201, self.comments[-1]

    def _edit(self, request, number):
        self.comments[int(number)] |= request.body
        return 200, {}

    def upload(self, job, *reports, attempt=1):
        write_results(JobResults(job, attempt, list(reports), [], [], []), self.results)

    def call(self, *arguments, event="pull_request", run=1, sha="a", **payload):
        is_pull_request = event == "pull_request"
        payload |= {"pull_request": {"number": 7}} if is_pull_request else {}
        payload["repository"] = {"default_branch": "main"}
        (self.folder / "event.json").write_text(json.dumps(payload))
        ref = "refs/pull/7/merge" if is_pull_request else "refs/heads/main"
        facts = {"EVENT_NAME": event, "REF": ref, "RUN_ID": str(run), "SHA": sha * 40}
        env = self.env | {f"GITHUB_{name}": value for name, value in facts.items()}
        return CliRunner().invoke(
            command,
            list(map(os.fspath, arguments)),
            env=env,
            standalone_mode=False,
            catch_exceptions=False,
        )

    def report(self, needs=PASSED, *more, **facts):
        history = self.folder / "history"
        return self.call("report", self.results, history, "--needs", needs, *more, **facts)

    def next_run(self):
        """What its jobs would know."""
        for file in self.results.iterdir():
            file.unlink()
        self.call("freeze", self.folder / "history", self.folder / "frozen")
        self.call("begin", self.folder / "frozen", self.folder / "job")
        return past_results("default", {"HOTLAP_ACTION_DIR": str(self.folder / "job")})


@pytest.fixture
def hosted(tmp_path):
    with GitHub() as github:
        yield Hosted(tmp_path, github)


def suite(outcome, *tests, **facts):
    return SuiteReport([CaseResult(test, (CaseAttempt(outcome),)) for test in tests], **facts)


def shard(number, outcome="passed"):
    return suite(outcome, "ab"[number - 1], shard=Shard(number, 2, 2, digest_of("ab")))


def test_one_comment_is_edited_but_not_by_an_earlier_run_nor_in_a_strangers_copy(hosted):
    hosted.upload("test (1)", shard(1))
    hosted.upload("test (2)", shard(2, "failed"))
    assert hosted.report(run=5).return_value == 1
    hosted.comments.append(hosted.comments[0] | {"id": 1})
    hosted.comments[0]["user"] = {"type": "User", "id": 99}

    hosted.upload("test (2)", shard(2), attempt=2)
    assert hosted.report(run=5).return_value == 0
    assert "later run" in hosted.report('{"test": {"result": "failure"}}', run=4).output
    theirs, own = (one["body"] for one in hosted.comments)
    assert "Failed: 1 failed, 1 passed" in theirs and "Passed: 2 passed" in own


@pytest.mark.parametrize(
    ("reports", "result", "problem"),
    [
        ([shard(1)], "success", "shard 2/2 has no reports"),
        ([shard(1), shard(2), shard(2)], "success", "shard 2/2 has 2 reports"),
        ([suite("passed", fault="no tests")], "success", "could not run to their end"),
        ([], "cancelled", "the job test was cancelled"),
        ([], "skipped", "the job test was skipped"),
    ],
)
def test_a_run_with_no_failed_test_still_fails_if_some_did_not_run(
    hosted, reports, result, problem
):
    hosted.upload("test", *reports)
    done = hosted.report(json.dumps({"test": {"result": result}}))
    assert done.return_value == 1 and problem in hosted.comments[0]["body"]
    assert any(line.startswith("::error") and problem in line for line in done.output.splitlines())


def test_a_job_may_be_skipped_only_if_that_is_allowed_and_needs_must_be_given(hosted):
    skipped = '{"docs": {"result": "skipped"}}'
    assert hosted.report(skipped, "--may-skip", "lint, docs").return_value == 0
    assert "Jobs that were skipped\n\n- `docs`" in hosted.comments[0]["body"]
    for needs in ("", "{}", "Object"):
        with pytest.raises(HotlapError, match="toJSON"):
            hosted.report(needs)


@pytest.mark.parametrize(
    "facts",
    [
        {"event": "pull_request"},
        {"event": "pull_request_target"},
        {"event": "workflow_dispatch", "inputs": {"ref": "other"}},
    ],
)
def test_only_the_default_branchs_own_runs_leave_a_history(hosted, facts):
    hosted.upload("test", suite("failed", "a"))
    hosted.report(**facts)
    assert not (hosted.folder / "history").exists()


def test_a_rerun_shows_a_flake_and_an_old_commit_does_not_outvote_a_new_one(hosted):
    pushed = {"event": "push", "head_commit": {"timestamp": "2026-01-01T00:00:00Z"}}
    hosted.upload("test", suite("failed", "flaky"))
    hosted.upload("test", suite("passed", "flaky"), attempt=2)
    hosted.report(**pushed)
    assert hosted.next_run().flaky == {"flaky"}

    hosted.upload("test", suite("failed", "broken"))
    hosted.report(**pushed, sha="b", before="a" * 40)
    hosted.next_run()
    hosted.upload("test", suite("passed", "broken"))
    hosted.report(**pushed)
    assert hosted.next_run().failing_on_default == {"broken"}


def test_names_stay_text_and_the_comment_fits(hosted):
    names = ["\n::error::x", "``[a](http://b)", "</details><script>", "@octocat #1", "x" * 99_999]
    hosted.upload("test", suite("failed", *names, *map(str, range(9999)), configuration="<b>"))
    done = hosted.report()
    body = hosted.comments[0]["body"].partition("#### ")[2]
    inline = [token for one in MarkdownIt().parse(body) for token in one.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert not [one for one in inline if one.type == "text" and "@" in one.content]
    assert len(body) < 65_000 and "and 9974 more" in body and "\n::error" not in done.output
