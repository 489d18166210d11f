import time

import pytest

from hotlap.store.baselines import BASELINE
from hotlap.store.database import Database
from hotlap.store.recorder import create_run
from hotlap.store.reports import ReportOrigin
from hotlap.store.retention import collect, stored_bytes
from hotlap.store.tests import queries
from hotlap.store.tests.queries import DAY
from hotlap.testing.history.stored import read_past_results, record
from hotlap.testing.results import CaseAttempt, CaseResult, SuiteReport

TOPIC = "refs/heads/topic"


class History:
    def __init__(self, home):
        self.database = Database(home)

    def run(self):
        github = dict.fromkeys(("repository", "workflow", "event_name", "ref", "sha"), "")
        return create_run(self.database, "token", "repo", "w.yml", github)[0]

    def add(self, *endings, took=1.0, scope=BASELINE, sha="", config="cpu", muted=False, **where):
        """One result of the test "t"."""
        attempts = tuple(CaseAttempt(ending, took, "why") for ending in endings)
        report = SuiteReport([CaseResult("t", attempts, quarantined=muted)], config)
        assert record(self.database, ReportOrigin("repo", scope, scope, sha, **where), report)

    def known(self, scope=BASELINE, config="cpu"):
        return read_past_results(self.database, "repo", config, scope)

    def flakes(self):
        return [(one.flakes, one.runs) for one in queries.flaky_tests(self.database, "repo")]


@pytest.fixture
def history(tmp_path):
    made = History(tmp_path)
    yield made
    made.database.close()


def test_another_ref_cannot_change_what_the_default_branch_is_known_for(history):
    history.add("passed", took=2)
    history.add("failed", "passed", took=90, scope=TOPIC)
    history.add("failed", scope=TOPIC)
    on_default, on_topic = history.known(), history.known(TOPIC)
    assert on_default.durations == {"t": 2}
    assert not (on_default.flaky or on_default.failed_last or on_topic.failing_on_default)
    assert on_topic.flaky == on_topic.failed_last == {"t"}
    history.add("failed")
    history.add("passed", scope=TOPIC)
    assert history.known(TOPIC).failing_on_default == {"t"}
    history.add("passed")
    assert not history.known(TOPIC).failed_last


def test_configurations_and_repositories_are_kept_apart(history):
    history.add("passed", took=9)
    history.add("failed", took=1, config="cuda")
    assert history.known().durations == {"t": 9} and not history.known().failed_last
    assert history.known(config="cuda").failed_last == {"t"}
    assert [one.configuration for one in queries.slow_tests(history.database, "repo")] == [
        "cpu",
        "cuda",
    ]
    assert not queries.slow_tests(history.database, "other")


def test_times_are_smoothed_and_a_hang_does_not_count(history):
    history.add("failed", took=600)
    history.add("passed", took=3)
    history.add("failed", took=600)
    history.add("passed", took=6)
    assert history.known().durations == {"t": 4}


@pytest.mark.parametrize("endings", [("failed", "passed"), ("passed", "error")])
def test_both_outcomes_from_one_job_on_one_commit_make_a_flake(history, endings):
    for ending in endings:
        history.add(ending, sha="a", run=history.run(), job=1, source="linux")
    assert history.flakes() == [(1, 2)] and history.known().flaky == {"t"}


def test_a_fix_or_another_job_makes_no_flake(history):
    run = history.run()
    history.add("failed", sha="a", run=run, job=1, source="3.9")
    history.add("passed", sha="a", run=run, job=2, source="3.12")
    assert history.known().failing_on_default == {"t"}
    history.add("passed", sha="a", run=history.run(), job=2, source="3.12")
    history.add("passed", sha="b", run=history.run(), job=1, source="3.9")
    history.add("failed")  # Without a commit, the code may have changed in between.
    history.add("passed")
    assert not history.flakes()


def test_old_flakes_and_tests_that_are_gone_are_forgotten(history, monkeypatch):
    history.add("failed", "passed")
    later = time.time() + 31 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    assert not history.flakes() and not history.known().flaky
    assert history.known().durations == {"t": 1}
    newer = SuiteReport([CaseResult("u", (CaseAttempt("passed", 2),))], "cpu")
    record(history.database, ReportOrigin("repo", BASELINE, "", ""), newer)
    assert history.known().durations == {"u": 2}


def test_only_clean_passes_in_quarantine_count_towards_leaving(history):
    history.add("passed")
    history.add("passed", muted=True)
    assert history.known().passes_in_a_row == {"t": 1}
    history.add("failed", "passed", muted=True)
    for ending in ("passed", "skipped", "passed"):
        history.add(ending, muted=True)
    history.add("passed", muted=True, scope=TOPIC)
    assert history.known().passes_in_a_row == {"t": 2}
    assert history.known(TOPIC).passes_in_a_row == {"t": 3}


def test_the_size_cap_drops_the_oldest_reports_but_not_those_of_a_run_in_progress(history):
    database = history.database
    history.add("failed", sha="going", run=history.run(), job=1, config="cuda")
    for sha in "abc":
        history.add("failed", sha=sha)
    collect(database, stored_bytes(database) - 1)
    assert [one.sha for one in queries.history_of(database, "repo", "t")] == ["c", "b", "going"]
    collect(database, 0)
    for table in ("reports", "test_reports", "tests", "test_results", "failing_tests"):
        assert database.value(f"SELECT count(*) FROM {table}") == 1
