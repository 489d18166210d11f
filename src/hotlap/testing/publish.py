"""Gives a finished run's exit status, and reports it: history, run page, terminal and JUnit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from hotlap.checks.annotations import (
    add_to_summary,
    code_block,
    code_span,
    in_repository,
    in_workflow,
    printable,
    workflow_command,
)
from hotlap.common.formatting import counted
from hotlap.events import Annotation
from hotlap.store.tests.records import Mark
from hotlap.testing import wording
from hotlap.testing.history.client import save_report
from hotlap.testing.quarantine import Quarantine
from hotlap.testing.results import (
    DEFAULT_CONFIGURATION,
    PASSES_TO_LEAVE,
    CaseResult,
    PastResults,
    SuiteReport,
)

_MAX_LINES = 100
_MAX_ANNOTATIONS = 10  # of one level; GitHub drops the rest of a step's without a word
_MAX_DETAILED = 20
_MAX_LISTED = 200
_MAX_OMITTED = 20
_TRACE_LINES = 30
_INCOMPLETE = "Not every test ran exactly once"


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
    for line in closing_lines(report, advice, quarantine):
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
    report: SuiteReport,
    advice: Sequence[str],
    env: Mapping[str, str],
    echo: Callable[[str], None],
    problems: Sequence[str] = (),
) -> None:
    """`problems` are those of a merge. They come first, as GitHub shows only so many errors."""
    problems = list(map(printable, problems))
    if in_workflow(env):
        if problems:
            echo(workflow_command(Annotation("error", "\n".join(problems), _INCOMPLETE)))
        for annotation in _annotations_of(report, advice, env):
            echo(workflow_command(annotation))
    add_to_summary(_summary_of(report, advice, problems), env)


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


def closing_lines(
    report: SuiteReport, advice: Sequence[str] = (), quarantine: Quarantine | None = None
) -> Iterator[str]:
    yield from wording.omissions(report, _MAX_OMITTED)
    failed = wording.failed_results(report.results)
    for one in failed[:_MAX_LINES]:
        assert one.failure
        marks = wording.describe_marks(one.outcome, one.mark, one.quarantined)
        line = f"{one.outcome.upper()} {printable(one.id)}" + (f" ({marks})" if marks else "")
        yield f"{line}: {cause}" if (cause := wording.cause_of(one.failure)) else line
        if quarantine and (reason := quarantine.reason(one.id)):
            yield f"  In quarantine: {printable(reason)}"
    if len(failed) > _MAX_LINES:
        yield f"And {len(failed) - _MAX_LINES} more."
    yield from advice
    for number, line in enumerate(wording.last_lines(report.fault, _MAX_LINES)):
        yield f"| {line}" if number else f"hotlap: {line}"
    shard = f"Shard {report.shard.number}/{report.shard.count}: " if report.shard else ""
    yield f"{shard}{wording.tally_of(report)} in {report.duration:.2f}s"


def _annotations_of(
    report: SuiteReport, advice: Sequence[str], env: Mapping[str, str]
) -> Iterator[Annotation]:
    failed = wording.failed_results(report.results)
    errors = [one for one in failed if one.fails]
    if report.fault and not errors:
        yield Annotation("error", wording.headline(report.fault, 1000), "The tests could not run")
    for result in errors[:_MAX_ANNOTATIONS]:
        yield _annotation(result, env)
    for result in [one for one in failed if not one.fails][:_MAX_ANNOTATIONS]:
        yield _annotation(result, env)
    if over := len(report.over_budget):
        yield Annotation("warning", f"{counted(over, 'test')} did not run", "The budget ran out")
    for line in advice[:_MAX_ANNOTATIONS]:
        yield Annotation("notice", line, "Quarantine")


def _summary_of(report: SuiteReport, advice: Sequence[str], problems: Sequence[str]) -> list[str]:
    """Blocks of Markdown."""
    blocks = [f"### {_title(report)}: {wording.tally_of(report)}"]
    if problems:
        blocks += [f"**{_INCOMPLETE}**", code_block(problems)]
    if report.fault:
        blocks.append(code_block(wording.last_lines(report.fault, _TRACE_LINES)))
    if advice:
        blocks.append(code_block(advice))
    failed = wording.failed_results(report.results)
    blocks += [_detailed(result) for result in failed[:_MAX_DETAILED]]
    if listed := failed[_MAX_DETAILED:_MAX_LISTED]:
        blocks.append("\n".join(f"- {_entry(result)}" for result in listed))
    if len(failed) > _MAX_LISTED:
        blocks.append(f"And {len(failed) - _MAX_LISTED} more.")
    if omitted := list(wording.omissions(report, _MAX_LISTED)):
        blocks.append(
            f"<details><summary>Left out</summary>\n\n{code_block(omitted)}\n\n</details>"
        )
    return blocks


def _annotation(result: CaseResult, env: Mapping[str, str]) -> Annotation:
    assert result.failure
    file = in_repository(result.file, env)
    return Annotation(
        level="error" if result.fails else "warning",
        message=wording.cause_of(result.failure) or result.outcome,
        title=f"{printable(result.id)}{_marks(result)}",
        file=file,
        line=result.line if file else None,
    )


def _title(report: SuiteReport) -> str:
    parts = ["Tests"]
    if report.configuration != DEFAULT_CONFIGURATION:
        parts.append(code_span(printable(report.configuration)))
    if report.shard:
        parts.append(f"shard {report.shard.number}/{report.shard.count}")
    return ", ".join(parts)


def _detailed(result: CaseResult) -> str:
    assert result.failure
    trace = wording.last_lines(result.failure.details or result.failure.output, _TRACE_LINES)
    folded = f"<details><summary>Details</summary>\n\n{code_block(trace)}\n\n</details>"
    return f"{_entry(result)}\n\n{folded}" if trace else _entry(result)


def _entry(result: CaseResult) -> str:
    assert result.failure
    entry = f"**{result.outcome.title()}** {code_span(printable(result.id))}{_marks(result)}"
    return f"{entry}: {code_span(cause)}" if (cause := wording.cause_of(result.failure)) else entry


def _marks(result: CaseResult) -> str:
    """Another tool's report has none."""
    marks = wording.describe_marks(result.outcome, result.mark, result.quarantined)
    return marks and f" ({marks})"
