"""Sums up one configuration's history of tests, for a run that is about to start."""

import itertools
import time

import msgspec

from hotlap.store.database import Database
from hotlap.store.tests.queries import DAY, DAYS, recent_since

_OF_CONFIGURATION = "tests.identity = ?1 AND tests.configuration = ?2"
_CONFIGURATIONS = """
    SELECT configuration FROM reports JOIN test_reports USING (id)
    WHERE identity = ? GROUP BY configuration HAVING max(created) > ?
"""
_DURATIONS = f"""
    SELECT json_group_object(name, round(duration, 4)) FROM tests
    WHERE {_OF_CONFIGURATION} AND seen > ?3
"""
_FAILING = f"""
    SELECT name FROM failing_tests CROSS JOIN tests ON tests.id = test
    WHERE {_OF_CONFIGURATION} AND scope = ?3
"""
_FLAKY = f"""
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


def recent_configurations(database: Database, identity: str) -> list[str]:
    rows = database.rows(_CONFIGURATIONS, identity, recent_since(database, identity))
    return [name for (name,) in rows]


def usual_durations(database: Database, identity: str, configuration: str) -> dict[str, float]:
    times = database.value(_DURATIONS, identity, configuration, recent_since(database, identity))
    return msgspec.json.decode(times, type=dict[str, float])


def failing_in(database: Database, identity: str, configuration: str, scope: str) -> frozenset[str]:
    return frozenset(name for (name,) in database.rows(_FAILING, identity, configuration, scope))


def flaky_in(database: Database, identity: str, configuration: str, scope: str) -> frozenset[str]:
    """Lately, in this scope or on the default branch."""
    rows = database.rows(_FLAKY, identity, configuration, scope, time.time() - DAYS * DAY)
    return frozenset(name for (name,) in rows)


def passes_in_quarantine(
    database: Database, identity: str, configuration: str, scope: str, *, limit: int
) -> dict[str, int]:
    """For each test that ran in quarantine, how many of its latest runs passed in a row."""

    def in_a_row(test: int) -> int:
        latest = (passed for (passed,) in database.rows(_LATEST, test, scope, limit))
        return sum(itertools.takewhile(bool, latest))

    tests = database.rows(_QUARANTINED, identity, configuration)
    return {name: in_a_row(test) for test, name in tests}
