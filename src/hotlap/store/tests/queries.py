"""The questions that people, and runs about to start, ask of a repository's history of tests."""

import itertools
import json
import time
from typing import Any

import msgspec

from hotlap.store.baselines import BASELINE
from hotlap.store.database import Database
from hotlap.store.search import full_refs, has_words
from hotlap.store.tests.records import (
    WITH_INPUTS,
    BrokenTest,
    Entry,
    Failure,
    Flaky,
    HistoryFilter,
    Slow,
)

DAYS = 30
DAY = 24 * 60 * 60
# A configuration's name selects it with any inputs.
_IS_CHOSEN = (
    f"(?2 IS NULL OR configuration = ?2 OR instr(configuration, ?2 || '{WITH_INPUTS}') = 1)"
)
_WITH_COMMITS = """reports ON reports.id = report
    LEFT JOIN commits ON commits.identity = reports.identity AND commits.sha = reports.sha"""
_LATEST_FIRST = "ORDER BY coalesce(position, created) DESC, report DESC"
_FLAKY = f"""
    WITH flakes AS (
        SELECT test, count(*) AS flakes, max(report) AS report
        FROM test_results INDEXED BY results_that_flaked CROSS JOIN reports ON id = report
        WHERE flaked AND identity = ?1 AND created > ?3 GROUP BY test
    ), worst AS MATERIALIZED (
        SELECT * FROM flakes CROSS JOIN tests ON id = test WHERE {_IS_CHOSEN}
        ORDER BY flakes DESC, name LIMIT ?4
    )
    SELECT name AS test, configuration, flakes, created AS last, ref, message, (
        SELECT count(*) FROM test_results
        WHERE test = worst.test AND report >= (SELECT min(id) FROM reports WHERE created > ?3)
    ) AS runs
    FROM worst CROSS JOIN test_results USING (report, test) JOIN reports ON reports.id = report
    ORDER BY flakes DESC, name
"""
_SLOW = f"""
    SELECT name AS test, configuration, duration FROM tests
    WHERE +identity = ?1 AND {_IS_CHOSEN} AND seen > ?3
    ORDER BY duration DESC, name LIMIT ?4
"""
_HISTORY = f"""
    SELECT name AS test, configuration, outcome, test_results.duration, attempts, message,
        quarantined, created AS time, ref, reports.sha, run
    FROM tests CROSS JOIN test_results ON test = tests.id JOIN {_WITH_COMMITS}
    WHERE tests.identity = ?1 AND name IN (SELECT value FROM json_each(?3)) AND {_IS_CHOSEN}
    AND (?4 = '' OR outcome = ?4) AND (?5 = '[]' OR ref IN (SELECT value FROM json_each(?5)))
    {_LATEST_FIRST} LIMIT ?6 OFFSET ?7
"""
_BROKEN = f"""
    SELECT test, name, configuration, message, quarantined
    FROM failing_tests CROSS JOIN tests ON tests.id = test JOIN test_results USING (report, test)
    JOIN reports ON reports.id = report
    WHERE tests.identity = ?1 AND {_IS_CHOSEN} AND failing_tests.scope = ?3 AND created > ?4
    ORDER BY name, configuration
"""
_BY_COMMIT = f"""
    SELECT reports.sha, max(outcome IN ('failed', 'error')) AS has_failed
    FROM test_results JOIN {_WITH_COMMITS}
    WHERE test = ? AND scope = ? AND outcome != 'skipped' GROUP BY reports.sha
    ORDER BY max(coalesce(position, created)) DESC, max(report) DESC
"""
_FAILURES = """
    SELECT job, name AS test, configuration, outcome, mark, message, quarantined
    FROM reports CROSS JOIN test_results ON report = reports.id JOIN tests ON tests.id = test
    WHERE run = ? AND mark IS NOT NULL
    ORDER BY job, quarantined, outcome = 'flaky', mark != 'new', name
"""
_OF_CONFIGURATION = "tests.identity = ?1 AND tests.configuration = ?2"
_CONFIGURATIONS = """
    SELECT configuration FROM reports JOIN test_reports USING (id)
    WHERE identity = ? GROUP BY configuration HAVING max(created) > ? ORDER BY max(created)
"""
_DURATIONS = f"""
    SELECT json_group_object(name, round(duration, 4)) FROM tests
    WHERE {_OF_CONFIGURATION} AND seen > ?3
"""
_FAILING = f"""
    SELECT name FROM failing_tests CROSS JOIN tests ON tests.id = test
    WHERE {_OF_CONFIGURATION} AND scope = ?3
"""
_FAILING_IN_EVERY_JOB = f"""
    {_FAILING} AND NOT EXISTS (
        SELECT 1 FROM reports AS red JOIN reports AS other USING (identity, sha, scope)
        JOIN test_results AS result ON result.report = other.id AND result.test = tests.id
        WHERE red.id = failing_tests.report AND outcome IN ('passed', 'flaky'))
"""
_FAILING_BY_JOB = f"""
    SELECT tests.name, jobs.matrix, outcome IN ('failed', 'error')
    FROM failing_tests CROSS JOIN tests ON tests.id = failing_tests.test
    JOIN reports AS red ON red.id = failing_tests.report
    JOIN reports AS other ON (other.identity, other.sha, other.scope) = (red.identity, red.sha, ?3)
    JOIN test_results AS result ON result.report = other.id AND result.test = tests.id
    LEFT JOIN jobs ON jobs.run = other.run AND jobs.number = other.job
    WHERE {_OF_CONFIGURATION} AND failing_tests.scope = ?3
"""
_FLAKY_NAMES = f"""
    SELECT DISTINCT name FROM test_results INDEXED BY results_that_flaked
    CROSS JOIN reports ON reports.id = report CROSS JOIN tests ON tests.id = test
    WHERE flaked AND {_OF_CONFIGURATION} AND scope IN ('', ?3) AND created > ?4
"""
_QUARANTINED = f"""
    SELECT id, name FROM tests
    WHERE id IN (SELECT test FROM test_results INDEXED BY results_in_quarantine WHERE quarantined)
    AND +{_OF_CONFIGURATION}
"""
_LATEST = """
    SELECT outcome = 'passed' AND quarantined FROM test_results JOIN reports ON id = report
    WHERE test = ? AND scope IN ('', ?) AND outcome != 'skipped' ORDER BY report DESC LIMIT ?
"""


def flaky_tests(
    database: Database,
    identity: str,
    configuration: str | None = None,
    *,
    days: float = DAYS,
    limit: int = 20,
) -> list[Flaky]:
    """Those that passed on a retry, or both failed and passed on one commit; the worst first."""
    return database.records(Flaky, _FLAKY, identity, configuration, time.time() - days * DAY, limit)


def slow_tests(
    database: Database, identity: str, configuration: str | None = None, *, limit: int = 20
) -> list[Slow]:
    since = _recent_since(database, identity)
    return database.records(Slow, _SLOW, identity, configuration, since, limit)


def tests_named(
    database: Database, identity: str, part: str, *, limit: int = 20, skip: int = 0
) -> list[str]:
    """The test with this id, or else those that have all its words in theirs, in any case."""
    if database.value("SELECT 1 FROM tests WHERE identity = ? AND name = ?", identity, part):
        return [part]
    condition, words = has_words("name", part)
    query = f"SELECT DISTINCT name FROM tests WHERE identity = ? AND {condition} ORDER BY name"
    return database.column(f"{query} LIMIT ? OFFSET ?", identity, *words, limit, skip)


def configurations_of(database: Database, identity: str, test: str) -> list[str]:
    query = "SELECT configuration FROM tests WHERE identity = ? AND name = ? ORDER BY 1"
    return database.column(query, identity, test)


def history_of(
    database: Database,
    identity: str,
    test: str,
    configuration: str | None = None,
    *,
    limit: int = 20,
) -> list[Entry]:
    wanted = HistoryFilter(configuration=configuration or "")
    return search_history(database, identity, [test], wanted, limit)


def search_history(
    database: Database,
    identity: str,
    tests: list[str],
    wanted: HistoryFilter,
    limit: int,
    skip: int = 0,
) -> list[Entry]:
    """The latest commit first, by ancestry."""
    refs = json.dumps(full_refs(wanted.branch) if wanted.branch else [])
    chosen = (wanted.configuration or None, json.dumps(tests), wanted.outcome, refs)
    return database.records(Entry, _HISTORY, identity, *chosen, limit, skip)


def broken_tests(
    database: Database, identity: str, scope: str, configuration: str | None = None
) -> list[BrokenTest]:
    """Those that failed on the latest commit of the scope that ran them."""
    broken = []
    rows = database.rows(_BROKEN, identity, configuration, scope, _recent_since(database, identity))
    for test, name, its_configuration, message, quarantined in rows:
        commits = itertools.dropwhile(
            lambda one: not one[1], database.rows(_BY_COMMIT, test, scope)
        )
        red, green = [], ""
        for sha, has_failed in commits:
            if not has_failed:
                green = sha
                break
            red.append(sha)
        facts = (red[-1], green, red[0], message, bool(quarantined))
        broken.append(BrokenTest(name, its_configuration, *facts))
    return broken


def failures_of_run(database: Database, run: int) -> list[Failure]:
    """By job, and in each what needs attention most comes first."""
    return database.records(Failure, _FAILURES, run)


def recent_configurations(database: Database, identity: str) -> list[str]:
    return database.column(_CONFIGURATIONS, identity, _recent_since(database, identity))


def usual_durations(database: Database, identity: str, configuration: str) -> dict[str, float]:
    times = database.value(_DURATIONS, identity, configuration, _recent_since(database, identity))
    return msgspec.json.decode(times, type=dict[str, float])


def failing_in(database: Database, identity: str, configuration: str, scope: str) -> frozenset[str]:
    return frozenset(database.column(_FAILING, identity, configuration, scope))


def failing_in_every_job(database: Database, identity: str, configuration: str) -> frozenset[str]:
    """On the default branch: no other job or run of that commit passed them."""
    return frozenset(database.column(_FAILING_IN_EVERY_JOB, identity, configuration, BASELINE))


def failing_by_job(
    database: Database, identity: str, configuration: str
) -> list[tuple[str, dict[str, Any], bool]]:
    """The tests that fail on the default branch: each job's matrix values, and if it failed."""
    rows = database.rows(_FAILING_BY_JOB, identity, configuration, BASELINE)
    return [(test, json.loads(matrix or "{}") or {}, bool(failed)) for test, matrix, failed in rows]


def flaky_in(database: Database, identity: str, configuration: str, scope: str) -> frozenset[str]:
    """Lately, in this scope or on the default branch."""
    since = time.time() - DAYS * DAY
    return frozenset(database.column(_FLAKY_NAMES, identity, configuration, scope, since))


def passes_in_quarantine(
    database: Database, identity: str, configuration: str, scope: str, *, limit: int
) -> dict[str, int]:
    """For each test that ran in quarantine, how many of its latest runs passed in a row."""

    def in_a_row(test: int) -> int:
        return sum(itertools.takewhile(bool, database.column(_LATEST, test, scope, limit)))

    tests = database.rows(_QUARANTINED, identity, configuration)
    return {name: in_a_row(test) for test, name in tests}


def _recent_since(database: Database, identity: str) -> float:
    """A test that has not run since then is taken to be gone. An idle repository loses none."""
    newest = database.value("SELECT max(created) FROM reports WHERE identity = ?", identity)
    return float(newest or 0) - DAYS * DAY
