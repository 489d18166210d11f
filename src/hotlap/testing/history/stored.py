"""Puts reports into the store, and reads from it what a run should know of the past."""

import zlib
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from hotlap.common.job_settings import job_settings
from hotlap.store.baselines import BASELINE, scope_of
from hotlap.store.database import Database
from hotlap.store.reports import ReportOrigin, inputs_of, origin_of
from hotlap.store.tests import queries
from hotlap.store.tests.records import WITH_INPUTS, ResultRow
from hotlap.store.tests.writes import add_test_report
from hotlap.testing.results import (
    PASSES_TO_LEAVE,
    CaseResult,
    OutcomesByJob,
    PastResults,
    SuiteReport,
)

_MAX_MESSAGE = 500


def keep(database: Database, run: int, job: int, report: bytes) -> None:
    suite = msgspec.json.decode(report, type=SuiteReport)
    configuration = _with_inputs(suite.configuration, inputs_of(database, run))
    record(database, origin_of(database, run, job), replace(suite, configuration=configuration))


def _with_inputs(configuration: str, inputs: str) -> str:
    return configuration + WITH_INPUTS + inputs if inputs else configuration


def record(database: Database, origin: ReportOrigin, report: SuiteReport) -> bool:
    """False if history has it already."""
    rows = map(_row, report.results)
    return add_test_report(database, origin, report.configuration, report.id, rows)


def _row(result: CaseResult) -> ResultRow:
    message = failure.message[:_MAX_MESSAGE] if (failure := result.failure) else ""
    what_ran = (result.outcome, result.duration, len(result.attempts), message)
    return ResultRow(result.id, *what_ran, result.mark, result.quarantined)


def freeze(database: Database, identity: str, run: int) -> bytes | None:
    """By the names that jobs ask for, which lack the run's inputs."""
    scope, inputs = scope_of(database, run), inputs_of(database, run)
    recent = queries.recent_configurations(database, identity)
    frozen = {}
    for name, latest in {one.partition(WITH_INPUTS)[0]: one for one in recent}.items():
        own = read_past_results(database, identity, _with_inputs(name, inputs), scope)
        # Times from other inputs split shards better than none.
        durations = own.durations or queries.usual_durations(database, identity, latest)
        frozen[name] = replace(own, durations=durations)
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
        excusable=queries.failing_in_every_job(*suite) if scope != BASELINE else frozenset(),
        by_job=_by_job(*suite) if scope != BASELINE else {},
    )


def _by_job(database: Database, identity: str, configuration: str) -> OutcomesByJob:
    by_job: OutcomesByJob = defaultdict(list)
    for test, matrix, has_failed in queries.failing_by_job(database, identity, configuration):
        by_job[test].append((job_settings(matrix, {}), has_failed))
    return {test: jobs for test, jobs in by_job.items() if not all(failed for _, failed in jobs)}
