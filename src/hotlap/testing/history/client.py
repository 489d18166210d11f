"""What `hotlap test` learns from history before it runs, and how it saves its report."""

import zlib
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import job_folder, leave_report, read_input
from hotlap.testing.results import CaseAttempt, CaseResult, PastResults, SuiteReport

_KIND = "tests"
_MAX_MESSAGE = 10_000  # Far more than history keeps, so a secret that this cuts in two is not kept.


def past_results(configuration: str, env: Mapping[str, str]) -> PastResults:
    """In a job, what was frozen for its run. Elsewhere, this machine's history as it is now."""
    if not (folder := job_folder(env)):
        return _local_past_results(configuration, env)
    try:
        packed = read_input(folder, _KIND)
        text = zlib.decompress(packed) if packed else b"{}"
        own = msgspec.json.decode(text, type=dict[str, msgspec.Raw]).get(configuration, b"{}")
        return replace(msgspec.json.decode(own, type=PastResults), frozen=True)
    except (OSError, zlib.error, msgspec.DecodeError) as error:
        fix = "steps must leave $HOTLAP_JOB_DIR as it is"
        raise HotlapError(f"cannot read the run's test times in {folder}: {error}; {fix}") from None


def save_report(report: SuiteReport, env: Mapping[str, str]) -> str:
    """Gives a warning if history will not have the report."""
    if folder := job_folder(env):
        brief = _with_text(report, lambda text: text[:_MAX_MESSAGE])
        return leave_report(folder, _KIND, msgspec.json.encode(brief))
    from hotlap.checks.local_reports import keep_under_cap, local_origin
    from hotlap.store.reports import local_history
    from hotlap.testing.history.stored import record

    try:
        with local_history() as database:
            record(database, local_origin(env), report)
            keep_under_cap(database)
    except HotlapError as error:
        return f"history will not have these results: {error}"
    return ""


def masked(report: bytes, mask: Callable[[str], str]) -> bytes:
    return msgspec.json.encode(_with_text(msgspec.json.decode(report, type=SuiteReport), mask))


def _local_past_results(configuration: str, env: Mapping[str, str]) -> PastResults:
    from hotlap.checks.local_reports import local_origin
    from hotlap.store.reports import local_history
    from hotlap.testing.history.stored import read_past_results

    try:
        with local_history() as database:
            origin = local_origin(env)
            return read_past_results(database, origin.identity, configuration, origin.scope)
    except HotlapError:  # Tests run without history, and `save_report` says what is wrong with it.
        return PastResults()


def _with_text(report: SuiteReport, change: Callable[[str], str]) -> SuiteReport:
    """Only what history keeps, with its text changed."""

    def attempt(one: CaseAttempt) -> CaseAttempt:
        return CaseAttempt(one.outcome, one.duration, one.message and change(one.message))

    def result(one: CaseResult) -> CaseResult:
        return replace(one, id=change(one.id), attempts=tuple(map(attempt, one.attempts)), file="")

    results = list(map(result, report.results))
    configuration = change(report.configuration)
    return replace(report, results=results, configuration=configuration, fault="", properties=())
