"""Adds a report to a repository's history of tests."""

import json
from collections.abc import Iterable

import msgspec

from hotlap.store.baselines import BASELINE
from hotlap.store.commits import descendants_of
from hotlap.store.database import Database
from hotlap.store.reports import ReportOrigin, add_report
from hotlap.store.tests.records import OF_CONTENT, ResultRow

_BYTES_PER_RESULT = 50
_BYTES_PER_TEST = 150  # and twice its name

# A report's rows travel as one JSON array, which is much faster than a statement for each.
_COLUMNS = (*ResultRow._fields, "trust")
_FIELDS = ", ".join(f"json_extract(value, '$[{at}]') AS {name}" for at, name in enumerate(_COLUMNS))
_GIVEN = f"WITH given AS (SELECT {_FIELDS} FROM json_each(?4))"
# A time is smoothed with times of equal trust, replaces one of less, and yields to one of more.
_SEE_TESTS = f"""
    {_GIVEN} INSERT INTO tests (identity, configuration, name, duration, trust, seen, last_report)
    SELECT ?1, ?2, name, duration, trust, (SELECT created FROM reports WHERE id = ?3), ?3
    FROM given WHERE true
    ON CONFLICT DO UPDATE SET
        duration = CASE WHEN excluded.trust > trust THEN excluded.duration
            WHEN excluded.trust = trust THEN (2 * duration + excluded.duration) / 3
            ELSE duration END,
        trust = max(trust, excluded.trust), seen = excluded.seen, last_report = ?3
"""
_ADD_RESULTS = f"""
    {_GIVEN} INSERT OR REPLACE INTO test_results
    SELECT ?3, id, outcome, given.duration, attempts, message, mark, quarantined, outcome = 'flaky'
    FROM given CROSS JOIN tests ON identity = ?1 AND tests.name = given.name AND configuration = ?2
"""
_SET_SIZE = f"""
    UPDATE reports SET size =
        (SELECT total({_BYTES_PER_RESULT} + length(message)) FROM test_results WHERE report = ?1)
        + (SELECT total({_BYTES_PER_TEST} + 2 * length(name)) FROM tests WHERE id > ?2)
    WHERE id = ?1
"""
_SAME_COMMIT = """
    SELECT id FROM reports JOIN test_reports USING (id)
    WHERE identity = ? AND sha = ? AND configuration = ?
"""
# A failure that the same job did not repeat on the same commit, whichever of the two came first.
_MARK_FLAKES = """
    UPDATE test_results AS failure SET flaked = 1
    WHERE report = ?1 AND outcome IN ('failed', 'error') AND EXISTS (
        SELECT 1 FROM test_results
        WHERE report = ?2 AND test = failure.test AND outcome IN ('passed', 'flaky'))
"""
# A job knows only that some job of its configuration fails a test, perhaps another one.
_MARK_NEW_IN_THIS_JOB = """
    UPDATE test_results AS own SET mark = 'new'
    WHERE report = ?1 AND mark = 'failing on default' AND EXISTS (
        SELECT 1 FROM (
            SELECT identity, sha, outcome FROM test_results JOIN reports ON id = report
            WHERE test = own.test AND report != ?1 AND source = ?2 AND scope = ?3
            ORDER BY report DESC LIMIT 1
        ) AS last JOIN reports AS other USING (identity, sha)
        JOIN test_results AS result ON result.report = other.id AND result.test = own.test
        WHERE last.outcome = 'passed' AND other.scope = ?3 AND other.source != ?2
        AND result.outcome IN ('failed', 'error'))
"""
_OF_COMMITS = """
    SELECT id FROM reports
    WHERE identity = ? AND sha IN (SELECT value FROM json_each(?)) AND +scope = ?
"""
# The tests of a report for which no later commit has a result, however late the report comes.
_LATEST = """
    WITH latest AS (
        SELECT test, report, outcome FROM test_results AS own WHERE report = ?2 AND NOT EXISTS (
            SELECT 1 FROM test_results
            WHERE report IN (SELECT value FROM json_each(?3)) AND test = own.test))
"""
# Jobs may share a configuration, so a pass in one does not undo another's failure on that commit.
_CLEAR_FAILING = f"""
    {_LATEST} DELETE FROM failing_tests AS failing
    WHERE scope = ?1 AND test IN (SELECT test FROM latest) AND NOT EXISTS (
        SELECT 1 FROM reports AS old, reports AS new WHERE old.id = failing.report AND new.id = ?2
        AND (old.run = new.run AND old.job != new.job
            OR old.sha = new.sha AND old.sha != '' AND old.source != new.source))
"""
_ADD_FAILING = f"""
    {_LATEST} INSERT OR REPLACE INTO failing_tests
    SELECT ?1, test, report FROM latest WHERE outcome IN ('failed', 'error')
"""


def add_test_report(
    database: Database,
    origin: ReportOrigin,
    configuration: str,
    fingerprint: str,
    results: Iterable[ResultRow],
) -> bool:
    """False if history has it already."""
    with database.transaction():
        if _is_known(database, origin, configuration, fingerprint):
            return False
        earlier = _same_job_on_same_commit(database, origin, configuration)
        number = add_report(database, origin, 0)
        insert = "INSERT INTO test_reports VALUES (?,?,?)"
        database.execute(insert, number, configuration, fingerprint)
        last_known = database.value("SELECT max(id) FROM tests") or 0
        rows = msgspec.json.encode([(*row, _trust(row, origin)) for row in results]).decode()
        for statement in (_SEE_TESTS, _ADD_RESULTS):
            database.execute(statement, origin.identity, configuration, number, rows)
        database.execute(_SET_SIZE, number, last_known)
        database.execute(_MARK_NEW_IN_THIS_JOB, number, origin.source, BASELINE)
        for other in earlier:
            database.execute(_MARK_FLAKES, number, other)
            database.execute(_MARK_FLAKES, other, number)
        commits = json.dumps(descendants_of(database, origin.identity, origin.sha))
        later = json.dumps(database.column(_OF_COMMITS, origin.identity, commits, origin.scope))
        for statement in (_CLEAR_FAILING, _ADD_FAILING):
            database.execute(statement, origin.scope, number, later)
    return True


def _is_known(
    database: Database, origin: ReportOrigin, configuration: str, fingerprint: str
) -> bool:
    """Some tools write the same bytes whenever all is well, so a file is new for each commit."""
    if not fingerprint.startswith(OF_CONTENT):
        query = "SELECT 1 FROM test_reports JOIN reports USING (id) WHERE fingerprint = ?"
        return bool(database.value(f"{query} AND identity = ?", fingerprint, origin.identity))
    query = _SAME_COMMIT + "AND fingerprint = ? AND scope = ? AND run IS ?"
    commit = (origin.identity, origin.sha, configuration)
    return bool(database.value(query, *commit, fingerprint, origin.scope, origin.run))


def _same_job_on_same_commit(
    database: Database, origin: ReportOrigin, configuration: str
) -> list[int]:
    """The latest such reports, from other runs."""
    query = _SAME_COMMIT + "AND sha != '' AND source = ? AND scope = ? AND (run = ?) IS NOT 1"
    values = (origin.identity, origin.sha, configuration, origin.source, origin.scope, origin.run)
    return database.column(f"{query} ORDER BY id DESC LIMIT 10", *values)


def _trust(result: ResultRow, origin: ReportOrigin) -> int:
    """A failure may have stopped early or hung, and another ref may have changed the test."""
    if result.outcome in ("failed", "error"):
        return 0
    return 2 if origin.scope == BASELINE else 1
