"""What `hotlap test` learns from history before it runs, and how it saves its report."""

import zlib
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import job_folder, leave_report, read_input
from hotlap.common.job_settings import JobSettings, nearest, settings_here
from hotlap.common.masking import Masker, for_names
from hotlap.source.working_tree import WorkingTree
from hotlap.testing.results import CaseAttempt, CaseResult, PastResults, SuiteReport

_KIND = "tests"
_SHORTEST_IN_CODE = 16  # of a secret in the name of a file or function, which the source shows
_MAX_MESSAGE = 10_000  # Far more than history keeps, so a secret that this cuts in two is not kept.


def past_results(
    configuration: str, env: Mapping[str, str], tree: WorkingTree | None = None
) -> PastResults:
    """In a job, what was frozen for its run. Elsewhere, this machine's history as it is now."""
    if not (folder := job_folder(env)):
        return _local_past_results(configuration, env, tree)
    try:
        packed = read_input(folder, _KIND)
        text = zlib.decompress(packed) if packed else b"{}"
        own = msgspec.json.decode(text, type=dict[str, msgspec.Raw]).get(configuration, b"{}")
        known = replace(msgspec.json.decode(own, type=PastResults), frozen=True)
        return _for_job(known, settings_here(env))
    except (OSError, zlib.error, msgspec.DecodeError) as error:
        fix = "steps must leave $HOTLAP_JOB_DIR as it is"
        raise HotlapError(f"cannot read the run's test times in {folder}: {error}; {fix}") from None


def _for_job(known: PastResults, own: JobSettings) -> PastResults:
    """Another job of the matrix may fail a test on the default branch that this one passes."""
    always, never = set(), set()
    for test, jobs in known.by_job.items():
        near = nearest(own, (settings for settings, _ in jobs))
        failed = [has_failed for settings, has_failed in jobs if settings in near]
        if all(failed):
            always.add(test)
        elif not any(failed):
            never.add(test)
    failing = known.failing_on_default - never
    return replace(known, failing_on_default=failing, excusable=known.excusable | always)


def save_report(report: SuiteReport, env: Mapping[str, str]) -> str:
    """Gives a warning if history will not have the report."""
    if folder := job_folder(env):
        brief = _with_text(report, lambda text: text[:_MAX_MESSAGE], str)
        return leave_report(folder, _KIND, msgspec.json.encode(brief))
    from hotlap.checks.local_reports import add_ancestry, keep_under_cap, local_origin
    from hotlap.store.reports import local_history
    from hotlap.testing.history.stored import record

    try:
        with local_history() as database:
            add_ancestry(database, origin := local_origin(env))
            record(database, origin, report)
            keep_under_cap(database)
    except HotlapError as error:
        return f"history will not have these results: {error}"
    return ""


def masked(report: bytes, masker: Masker) -> bytes:
    """A short secret such as "test" must not rename tests, which would split their history."""
    mask_name, mask_code = for_names(masker).text, for_names(masker, _SHORTEST_IN_CODE).text

    def mask_id(test: str) -> str:
        code, bracket, parameters = test.partition("[")
        is_named_in_code = "::" in code and mask_code(test) == test
        return code + mask_name(bracket + parameters) if is_named_in_code else mask_name(test)

    decoded = msgspec.json.decode(report, type=SuiteReport)
    return msgspec.json.encode(_with_text(decoded, masker.text, mask_id))


def _local_past_results(
    configuration: str, env: Mapping[str, str], tree: WorkingTree | None
) -> PastResults:
    from hotlap.checks.local_reports import local_origin
    from hotlap.store.reports import local_history
    from hotlap.testing.history.stored import read_past_results

    try:
        with local_history() as database:
            origin = local_origin(env, tree=tree)
            return read_past_results(database, origin.identity, configuration, origin.scope)
    except HotlapError:  # Tests run without history, and `save_report` says what is wrong with it.
        return PastResults()


def _with_text(
    report: SuiteReport, change: Callable[[str], str], rename: Callable[[str], str]
) -> SuiteReport:
    """Only what history keeps, with its text changed."""

    def attempt(one: CaseAttempt) -> CaseAttempt:
        return CaseAttempt(one.outcome, one.duration, one.message and change(one.message))

    def result(one: CaseResult) -> CaseResult:
        return replace(one, id=rename(one.id), attempts=tuple(map(attempt, one.attempts)), file="")

    results = list(map(result, report.results))
    configuration = rename(report.configuration)
    fault = report.fault and "the tests could not run to their end"
    left_out = {rename(test): why for test, why in report.left_out.items()}
    brief = replace(report, fault=fault, properties=(), left_out=left_out)
    return replace(brief, results=results, configuration=configuration)
