"""Gives a finished run's exit status, and reports it: history, run page, terminal and JUnit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from hotlap.checks.annotations import add_to_summary, in_workflow, printable, workflow_command
from hotlap.store.tests.records import Mark
from hotlap.testing.history.client import save_report
from hotlap.testing.quarantine import Quarantine
from hotlap.testing.results import PASSES_TO_LEAVE, CaseResult, PastResults, SuiteReport
from hotlap.testing.run_page import annotations_of, summary_of
from hotlap.testing.wording import cause_of, describe_marks, failed_results, last_lines, tally

_MAX_LINES = 100


def publish(
    report: SuiteReport,
    known: PastResults,
    quarantine: Quarantine,
    *,
    env: Mapping[str, str],
    echo: Callable[[str], None],
    junitxml: Sequence[Path] = (),
) -> int:
    """Gives the exit status."""
    report = with_marks(report, known, quarantine)
    advice = _ready_to_leave(report, known, quarantine)
    if warning := save_report(report, env):
        echo(f"hotlap: {warning}")
    show_on_run_page(report, advice, env, echo)
    for line in closing_lines(report, advice):
        echo(line)
    for path in junitxml:  # Last, so that a path that cannot be written costs nothing else.
        from hotlap.testing.junit.writer import write_junit

        write_junit(report, path)
    return 1 if report.fails else 0


def with_marks(report: SuiteReport, known: PastResults, quarantine: Quarantine) -> SuiteReport:
    """With each failure marked, and each test in quarantine known as such."""

    def judge(result: CaseResult) -> CaseResult:
        mark = _mark(result.id, known) if result.failure else None
        return replace(result, mark=mark, quarantined=result.id in quarantine)

    return replace(report, results=list(map(judge, report.results)))


def show_on_run_page(
    report: SuiteReport, advice: Sequence[str], env: Mapping[str, str], echo: Callable[[str], None]
) -> None:
    if in_workflow(env):
        for annotation in annotations_of(report, advice, env):
            echo(workflow_command(annotation))
    add_to_summary(summary_of(report, advice), env)


def _mark(test: str, known: PastResults) -> Mark:
    if test in known.failing_on_default:
        return "failing on default"
    return "known flaky" if test in known.flaky else "new"


def _ready_to_leave(report: SuiteReport, known: PastResults, quarantine: Quarantine) -> list[str]:
    passed = (one.id for one in report.results if one.quarantined and one.outcome == "passed")
    steady = [test for test in passed if known.passes_in_a_row.get(test, 0) + 1 >= PASSES_TO_LEAVE]
    return [
        f"Steady for {PASSES_TO_LEAVE} runs, and can leave {quarantine.name}: {printable(test)}"
        for test in steady[:_MAX_LINES]
    ]


def closing_lines(report: SuiteReport, advice: Sequence[str] = ()) -> Iterator[str]:
    failed = failed_results(report.results)
    for one in failed[:_MAX_LINES]:
        assert one.failure
        marks = describe_marks(one.outcome, one.mark, one.quarantined)
        line = f"{one.outcome.upper()} {printable(one.id)}" + (f" ({marks})" if marks else "")
        yield f"{line}: {cause}" if (cause := cause_of(one.failure)) else line
    if len(failed) > _MAX_LINES:
        yield f"And {len(failed) - _MAX_LINES} more."
    yield from advice
    for number, line in enumerate(last_lines(report.fault, _MAX_LINES)):
        yield f"| {line}" if number else f"hotlap: {line}"
    shard = f"Shard {report.shard.number}/{report.shard.count}: " if report.shard else ""
    yield f"{shard}{tally(report.results)} in {report.duration:.2f}s"
