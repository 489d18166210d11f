"""Histories follow the commits' ancestry, and not the order in which results come."""

import pytest

from tests.project import job

CHECKOUT = "- uses: actions/checkout@v4\n"
ONE_SECOND = "2030-01-01T00:00:00Z"


def junit(fails, name="t"):
    return f'<testsuite><testcase name="{name}">{"<failure/>" * fails}</testcase></testsuite>'


def commit(project, date=ONE_SECOND):
    project.env["GIT_COMMITTER_DATE"] = date
    project.write("file", project.git("rev-list", "--all") + project.git("reflog", "--all") + date)
    return project.commit()


def ask(project, *question):
    return project.hotlap(*question, "--json").json


@pytest.mark.parametrize("arrival", [(2, 1, 0), (0, 2, 1)])
def test_the_first_failing_commit_is_blamed_whenever_results_come(project, arrival):
    commits = [commit(project, f"{year}-01-01T00:00:00Z") for year in (2022, 2021, 2020)]
    for number in arrival:
        report = project.write("../r.xml", junit(number > 0))
        project.hotlap("tests", "import", report, "--commit", commits[number][:9])
    assert [one["sha"] for one in ask(project, "tests", "history", "t")] == commits[::-1]
    [broken] = ask(project, "tests", "failing")
    assert [broken[key] for key in ("last_passed", "since", "last_failed")] == commits


def test_a_late_failure_of_an_old_commit_does_not_undo_its_fix(project):
    old, fixed = commit(project), commit(project)
    for sha in (fixed, old):
        project.hotlap(
            "tests", "import", project.write("../r.xml", junit(sha == old)), "--commit", sha
        )
    assert "No test is known to fail on main" in project.hotlap("tests", "failing").out


def test_a_rerun_of_an_old_green_commit_does_not_make_a_broken_test_new(project):
    project.workflow(job(CHECKOUT + "- run: hotlap tests import r.xml"))
    for fails in (False, True):
        project.write("r.xml", junit(fails))
        project.commit()
        project.run()
    assert project.hotlap("rerun", "1").status == 0
    project.git("switch", "-qc", "topic")
    assert "t  also failing on the default branch" in project.run().text


def test_other_inputs_are_another_configuration_and_a_short_secret_renames_nothing(project):
    project.workflow("""
        on:
          workflow_dispatch:
            inputs:
              dtype: {type: choice, options: [half, full]}
        jobs:
          a:
            runs-on: self-hosted
            steps:
              - uses: actions/checkout@v4
              - run: hotlap tests import ${{ inputs.dtype }}.xml
                env: {ONE: "${{ secrets.ONE }}", TWO: "${{ secrets.TWO }}"}
    """)
    name = "tests/testing.py::test_it[test]"
    login = junit(False, "t.py::login[hunter2]")
    project.write("half.xml", f"<testsuites>{junit(True, name)}{login}</testsuites>")
    project.write("full.xml", junit(False, name))
    project.commit()
    for dtype, secret in (("half", "test"), ("full", "testing"), ("half", "other")):
        secrets = ("-s", f"ONE={secret}", "-s", "TWO=hunter2")
        last = project.run("workflow_dispatch", "--input", f"dtype={dtype}", *secrets)
    assert "also failing on the default branch" in last.text
    assert ask(project, "tests", "flaky") == []
    found = ask(project, "tests", "history", "test_it", "--config", "default")
    assert {one["test"] for one in found} == {name}
    assert ask(project, "tests", "history", "login")[0]["test"] == "t.py::login[***]"
    assert [one["configuration"] for one in found] == [
        f"default with inputs dtype={dtype}" for dtype in ("half", "full", "half")
    ]


def test_a_failure_of_another_job_of_the_matrix_does_not_make_this_ones_known(project):
    steps = CHECKOUT + "- run: hotlap tests import ${{ matrix.python }}.xml"
    project.workflow(job(steps, strategy="{matrix: {python: [old, new]}}"))
    project.write("old.xml", junit(True) + "<!-- of another job -->")
    for fails in (False, True):
        project.write("new.xml", junit(fails))
        project.commit()
        text = project.run().text
    assert text.count("t  also failing on the default branch") == text.count("t  new") == 1


def test_a_known_failure_is_muted_only_in_the_job_of_the_matrix_that_has_it(project):
    test = "hotlap test --mute-known-failures --name t --command 'test -e ${{ matrix.python }}'"
    for shard, branch, file in ((1, "main", "new"), (2, "topic", "neither")):
        matrix = f"{{fail-fast: false, matrix: {{python: [old, new], shard: [{shard}]}}}}"
        steps = f"{CHECKOUT}- run: |\n    {test}\n    echo ${{{{ matrix.python }}}} >> $TRACE"
        project.git("checkout", "-qB", branch)
        project.workflow(job(steps, strategy=matrix))
        (project.root / "new").unlink(missing_ok=True)
        project.write(file, "")
        project.commit()
        project.trace_file.write_text("")
        done = project.run(status=1)
    assert done.trace == ["old"]
    assert "FAILED t (new)" in done.text


def test_why_compares_with_the_latest_green_commit_and_not_with_a_rerun(project):
    for status in (0, 0, 1):
        if status:
            assert project.hotlap("rerun", "1").status == 0
        project.workflow(job(f"- run: exit {status}"))
        commit(project)
        project.run(status=status)
    assert ask(project, "why")["jobs"][0]["changes"]["run"] == 2


def test_why_compares_with_the_nearest_green_ancestor_and_not_with_another_branch(project):
    def run(status, name):
        project.workflow(job(f"- run: exit {status}"))
        commit(project) if name else project.write("uncommitted", str(status))
        project.run(status=status)

    run(0, "parent")
    run(0, "")
    project.git("switch", "-qc", "topic")
    run(0, "elsewhere")
    project.git("switch", "-q", "main")
    run(1, "broken")
    assert ask(project, "why")["jobs"][0]["changes"]["run"] == 2


def test_known_failures_are_muted_on_request_but_not_on_the_default_branch(project):
    project.commit()
    command = ("test", "--command", "false", "--mute-known-failures")
    assert [project.hotlap(*command).status for _ in range(2)] == [1, 1]
    project.git("switch", "-qc", "topic")
    muted = project.hotlap(*command)
    assert muted.status == 0 and "it also fails on the default branch" in muted.out
    assert project.hotlap(*command[:-1]).status == 1
    assert project.hotlap(*command, "--name", "another").status == 1
    passed = project.write("../r.xml", junit(False, "false"))
    project.hotlap("tests", "import", passed, "--ref", "main", "--commit", "main")
    assert project.hotlap(*command).status == 1


def measure(project, sha, value):
    project.write("../r.csv", f"name,abs_latency\nm,{value}\n")
    assert project.hotlap("bench", "import", "../r.csv", "--commit", sha).status == 0


@pytest.mark.parametrize("rebased_at", [ONE_SECOND, "2020-01-01T00:00:00Z"])
def test_a_slowdown_stays_one_after_a_rebase(project, rebased_at):
    root = commit(project, "2019-01-01T00:00:00Z")
    for sha in [commit(project, "2025-01-01T00:00:00Z") for _ in range(3)]:
        measure(project, sha, 13)
    project.git("reset", "-q", "--hard", root)
    rebased = [commit(project, rebased_at) for _ in range(6)]
    for number in reversed(range(6)):
        measure(project, rebased[number], 10 if number < 3 else 13)
    listed = project.hotlap("bench", "changes").out
    assert f"{rebased[2][:10]}..{rebased[3][:10]}  worse" in listed and "1 step in" in listed
    assert ask(project, "bench", "compare", "main", "../r.csv")["base"]["commits"] == [rebased[5]]
