"""`--budget` and `--repeat-new`."""

import json

import pytest

from tests.project import job
from tests.testing.suite import Suite


@pytest.fixture
def suite(project):
    return Suite(project)


def on_a_branch(project):
    project.write(".gitignore", "__pycache__")
    project.commit()
    project.git("switch", "-qc", "topic")


def test_a_budget_goes_to_the_likeliest_failures_and_names_the_rest(suite):
    project = suite.project
    minutes = {"a_long": 9, "b_short": 1, "c_near": 3, "d_failed": 3, "e_edited": 3}
    for name in minutes:
        imports = "import lib\n" * (name == "c_near")
        suite.write(f"{imports}def test_it(): trace('{name}')", f"test_{name}.py")
    project.write("lib.py", "")
    times = {f"test_{name}.py::test_it": 60 * count for name, count in minutes.items()}
    project.write(".test_durations", json.dumps(times))
    on_a_branch(project)
    project.write(".pytest_cache/v/cache/lastfailed", '{"test_d_failed.py::test_it": true}')
    project.write("lib.py", "A = 1")
    suite.write("def test_it(): trace('e_edited'), 1", "test_e_edited.py")
    summary = project.write("../summary", "")
    outcome = suite.test("--budget", "10m", env={"GITHUB_STEP_SUMMARY": str(summary)})
    assert outcome.trace == ["d_failed", "e_edited", "c_near", "b_short"]
    assert outcome.json["left_out"] == {"test_a_long.py::test_it": "budget"}
    for text in (outcome.err, summary.read_text()):
        assert "4 passed, 1 over the budget" in text and "  test_a_long.py::test_it" in text


@pytest.mark.parametrize("options", [(), ("--workers", "2"), ("--", "-p", "xdist.plugin", "-n1")])
def test_no_test_starts_once_the_budget_is_spent(suite, options):
    suite.write("@pytest.mark.parametrize('n', range(9))\ndef test_a(n): pass")
    on_a_branch(suite.project)
    outcome = suite.test("--budget", "0.001s", "--junitxml", "r.xml", *options)
    assert 0 < len(outcome.tests) <= 2 and len(outcome.json["left_out"]) == 9 - len(outcome.tests)
    merged = suite.project.hotlap("tests", "merge", "r.xml", "--json").json
    assert merged["left_out"] == outcome.json["left_out"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--budget", "soon"), "give a time such as 10m"),
        (("--budget", "0"), "give a time such as 10m"),
        (("--ignore-changes", "*.txt"), "--ignore-changes is for --affected"),
        (("--affected", "--command", "true"), "leave out --affected"),
    ],
)
def test_mistaken_options_are_refused(suite, options, message):
    assert message in suite.test(*options, status=2).err


def test_new_and_changed_tests_are_repeated_and_must_pass_every_time(suite):
    old = "def test_old(): trace('old')\nclass TestA:\n    def test_edited(self): trace('edited')\n"
    suite.write(old)
    on_a_branch(suite.project)
    new = "def test_flaky(): trace('flaky'); assert is_first_time('flaky')"
    suite.write(old.replace("'edited'", "'edited', 2") + new)
    outcome = suite.test("--repeat-new", "3", "--retries", "1", status=1)
    assert sorted(outcome.trace) == ["edited 2"] * 3 + ["flaky"] * 2 + ["old"]
    assert outcome.outcomes == {
        "test_old": "passed",
        "test_edited": "passed",
        "test_flaky": "failed",
    }
    assert outcome.last["test_flaky"]["message"].startswith("on run 2 of 3: ")


def test_a_shallow_checkout_in_a_job_knows_which_tests_are_new(suite):
    project = suite.project
    steps = "- uses: actions/checkout@v4\n- run: hotlap test --repeat-new 2"
    project.workflow(job(steps, env="{PYTEST_DISABLE_PLUGIN_AUTOLOAD: 1}"))
    suite.write(old := "def test_old(): trace('old')\n")
    on_a_branch(project)
    suite.write(old + "def test_new(): trace('new')")
    project.commit()
    assert project.run().trace == ["old", "new", "new"]


def test_repeating_without_the_base_is_an_error_and_not_a_pass(suite):
    suite.write("def test_a(): pass")
    suite.project.commit()
    suite.project.git("remote", "set-url", "origin", "https://example.invalid/a/b")
    event = suite.project.write("../event.json", json.dumps({"before": "1" * 40}))
    outcome = suite.test("--repeat-new", "2", env={"GITHUB_EVENT_PATH": str(event)}, status=2)
    assert "fetch-depth: 0" in outcome.err
