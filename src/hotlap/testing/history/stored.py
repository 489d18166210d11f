"""Puts reports into the store, and reads from it what a run should know of the past."""

import zlib

import msgspec

from hotlap.store.baselines import BASELINE, scope_of
from hotlap.store.database import Database
from hotlap.store.reports import ReportOrigin, origin_of
from hotlap.store.tests import queries
from hotlap.store.tests.records import ResultRow
from hotlap.store.tests.writes import add_test_report
from hotlap.testing.results import PASSES_TO_LEAVE, CaseResult, PastResults, SuiteReport

_MAX_MESSAGE = 500


def keep(database: Database, run: int, job: int, report: bytes) -> None:
    record(database, origin_of(database, run, job), msgspec.json.decode(report, type=SuiteReport))


def record(database: Database, origin: ReportOrigin, report: SuiteReport) -> bool:
    """False if history has it already."""
    rows = map(_row, report.results)
    return add_test_report(database, origin, report.configuration, report.id, rows)


def _row(result: CaseResult) -> ResultRow:
    message = failure.message[:_MAX_MESSAGE] if (failure := result.failure) else ""
    what_ran = (result.outcome, result.duration, len(result.attempts), message)
    return ResultRow(result.id, *what_ran, result.mark, result.quarantined)


def freeze(database: Database, identity: str, run: int) -> bytes | None:
    names, scope = queries.recent_configurations(database, identity), scope_of(database, run)
    frozen = {name: read_past_results(database, identity, name, scope) for name in names}
    return zlib.compress(msgspec.json.encode(frozen), 1) if frozen else None


def read_past_results(
    database: Database, identity: str, configuration: str, scope: str
) -> PastResults:
    """As with caches, a ref sees the default branch and itself."""
    suite = (database, identity, configuration)
    on_default = queries.failing_in(*suite, BASELINE)
    return PastResults(
        durations=queries.usual_durations(*suite),
        failed_last=on_default | queries.failing_in(*suite, scope),
        flaky=queries.flaky_in(*suite, scope),
        failing_on_default=on_default,
        passes_in_a_row=queries.passes_in_quarantine(*suite, scope, limit=PASSES_TO_LEAVE),
    )
