import sys
from pathlib import Path

from hotlap.testing.junit.reader import read_junit
from hotlap.testing.junit.writer import write_junit
from hotlap.testing.results import CaseAttempt, CaseResult, Shard, SuiteReport, digest_of
from tests.project import job
from tests.shared import SHARED, needs_shared

SUITE = """
    import os, pathlib
    def test_old(): assert False
    def test_mine(): assert not os.environ.get("BREAK"), os.environ["TOKEN"]
    def test_muted(): assert False
    def test_wobbly():
        tried = pathlib.Path(os.environ["RUNNER_TEMP"], "tried")
        assert not os.environ.get("BREAK") and (tried.exists() or tried.touch())
"""
STEPS = """
    - uses: actions/checkout@v4
    - run: hotlap test --retries 1
      env: {TOKEN: "${{ secrets.TOKEN }}", PYTEST_DISABLE_PLUGIN_AUTOLOAD: 1}
"""


def junit(**cases):
    body = "".join(
        f'<testcase name="{name}" time="2">{inner}</testcase>' for name, inner in cases.items()
    )
    return f"<testsuite>{body}</testsuite>"


def test_a_runs_summary_marks_each_failure(project):
    project.env["PATH"] = f"{Path(sys.executable).parent}:{project.env['PATH']}"
    project.write("test_a.py", SUITE)
    project.write(".hotlap-quarantine", "test_a.py::test_muted\n")
    project.workflow(job(STEPS))
    project.commit()
    project.run("-s", "TOKEN=hunter2_x", status=1)
    project.git("switch", "-qc", "topic")
    text = project.run("-s", "TOKEN=hunter2_x", "--env", "BREAK=1", status=1).out
    assert text.partition("Tests that failed in a:\n")[2].splitlines()[:4] == [
        "    ✗ test_a.py::test_mine  new",
        "    ✗ test_a.py::test_old  also failing on the default branch",
        "    ✗ test_a.py::test_wobbly  known flaky",
        "    ! test_a.py::test_muted  also failing on the default branch, quarantined",
    ]
    step = project.last_run()["jobs"][0]["steps"][-1]
    assert "3 failed, 1 quarantined" in step["summary"] and "hunter2" not in step["summary"]
    assert (step["annotations"][0]["file"], step["annotations"][0]["line"]) == ("test_a.py", 3)
    mine = project.hotlap("tests", "history", "mine", "--json").json
    assert [(one["outcome"], one["run"]) for one in mine] == [("failed", 2), ("passed", 1)]
    assert "***" in mine[0]["message"]
    assert not any(b"hunter2" in file.read_bytes() for file in project.home.glob("history.*"))
    assert "1 of 2" in project.hotlap("tests", "flaky").out


def test_uncommitted_work_does_not_speak_for_the_default_branch(project):
    project.commit()
    project.write("r.xml", junit(t="<failure/>"))
    steps = "- uses: actions/checkout@v4\n- run: hotlap tests import r.xml; ! hotlap tests slow"
    project.run_steps(steps)
    text = project.run().text
    assert "✗ t  new" in text and "a job cannot read the history" in text


def test_imports_count_once_and_a_bad_file_does_not_stop_the_rest(project):
    project.commit()
    project.write("out/a.xml", junit(wobbly='<failure message="\u009b2J boom"/>', fine=""))
    project.write("out/cut.xml", "<testsuite>")
    first = project.hotlap("tests", "import", "out", "--json")
    assert first.status == 2 and "cut.xml:1:12" in first.err
    assert (first.json["tests"], first.json["failed"], first.json["passed"]) == (2, 1, 1)
    project.write("out/b.xml", junit(wobbly=""))
    again = project.hotlap("tests", "import", "out/?.xml").out
    assert again == "out/a.xml: 1 failed, 1 passed (history has it already)\nout/b.xml: 1 passed\n"
    flaky = project.hotlap("tests", "flaky").out
    assert "1 of 2" in flaky and "wobbly" in flaky and "\u009b" not in flaky
    assert [one["duration"] for one in project.hotlap("tests", "slow", "--json").json] == [2, 2]
    unknown = project.hotlap("tests", "history", "wibbly")
    assert unknown.status == 2 and 'no test here has "wibbly"' in unknown.err


def test_merging_proves_that_each_test_ran_once(project):
    ids = ["t.py::a", "t.py::b[\0]"]
    for number, test in enumerate(ids, 1):
        report = SuiteReport(
            [CaseResult(test, (CaseAttempt("passed"),))], shard=Shard(number, 2, 2, digest_of(ids))
        )
        write_junit(report, project.root / "out" / f"{number}.xml")
    project.write("out/all.xml", "what an earlier merge left")
    whole = project.hotlap("tests", "merge", "out", "-o", "out/all.xml")
    assert whole.status == 0 and "Every test ran exactly once" in whole.out
    assert [one.id for one in read_junit(project.root / "out/all.xml").results] == ids
    partial = project.hotlap("tests", "merge", "out/1.xml", "--json")
    assert partial.status == 1 and "1 of 2 tests did not run" in partial.json["problems"]
    failed = CaseResult(ids[0], (CaseAttempt("failed", message="wrong"),))
    write_junit(
        SuiteReport([failed], shard=Shard(1, 2, 2, digest_of(ids))), project.root / "out/1.xml"
    )
    red = project.hotlap("tests", "merge", "out/?.xml")
    assert red.status == 1 and "FAILED t.py::a: wrong" in red.out and "exactly once" in red.out


@needs_shared
def test_a_test_that_fails_on_one_rank_fails_the_merge(project):
    merged = project.hotlap("tests", "merge", SHARED / "faults/tests/each.xml")
    assert merged.status == 1 and "FAILED test_rank.py::test_allreduce" in merged.out


@needs_shared
def test_a_merge_honours_the_quarantine_until_it_expires(project):
    report = SHARED / "faults/tests/gt.xml"
    project.write(".hotlap-quarantine", "Inst/T.A  # bad driver, until 2999-01-31\nInst/T.Gone\n")
    muted = project.hotlap("tests", "merge", report)
    assert muted.status == 0 and "In quarantine: bad driver" in muted.out
    assert "Inst/T.Gone matches no test" in muted.err and "T.A" not in muted.err
    for entry, status, words in (
        ("Inst/T", 0, "1 quarantined"),
        ("Inst/T  # expires on 2020/01/31", 2, "this expiry is no date"),
        ("Inst/T  # until torch 2.10.1, or until 3.12.1", 0, "1 quarantined"),
        ("Inst/T  # until 2020-01-31", 1, "Inst/T expired after 2020-01-31"),
        ("Inst/T  # until 31-01-2020", 2, "other:1:1: this expiry is no date"),
    ):
        merged = project.hotlap(
            "tests", "merge", report, "--quarantine", project.write("other", entry)
        )
        assert merged.status == status and words in merged.text
