"""A report as annotations and as a step summary."""

from collections.abc import Iterator, Mapping, Sequence

from hotlap.checks.annotations import code_block, code_span, in_repository, printable
from hotlap.events import Annotation
from hotlap.testing.results import DEFAULT_CONFIGURATION, CaseResult, SuiteReport
from hotlap.testing.wording import (
    cause_of,
    describe_marks,
    failed_results,
    headline,
    last_lines,
    tally,
)

_MAX_ANNOTATIONS = 10  # of one level; GitHub drops the rest of a step's without a word
_MAX_DETAILED = 20
_MAX_LISTED = 200
_TRACE_LINES = 30


def annotations_of(
    report: SuiteReport, advice: Sequence[str], env: Mapping[str, str]
) -> Iterator[Annotation]:
    failed = failed_results(report.results)
    errors = [one for one in failed if one.fails]
    if report.fault and not errors:
        yield Annotation("error", headline(report.fault, 1000), "The tests could not run")
    for result in errors[:_MAX_ANNOTATIONS]:
        yield _annotation(result, env)
    for result in [one for one in failed if not one.fails][:_MAX_ANNOTATIONS]:
        yield _annotation(result, env)
    for line in advice[:_MAX_ANNOTATIONS]:
        yield Annotation("notice", line, "Quarantine")


def summary_of(report: SuiteReport, advice: Sequence[str]) -> list[str]:
    """Blocks of Markdown."""
    blocks = [f"### {_title(report)}: {tally(report.results)}"]
    if report.fault:
        blocks.append(code_block(last_lines(report.fault, _TRACE_LINES)))
    if advice:
        blocks.append(code_block(advice))
    failed = failed_results(report.results)
    blocks += [_detailed(result) for result in failed[:_MAX_DETAILED]]
    if listed := failed[_MAX_DETAILED:_MAX_LISTED]:
        blocks.append("\n".join(f"- {_entry(result)}" for result in listed))
    if len(failed) > _MAX_LISTED:
        blocks.append(f"And {len(failed) - _MAX_LISTED} more.")
    return blocks


def _annotation(result: CaseResult, env: Mapping[str, str]) -> Annotation:
    assert result.failure
    file = in_repository(result.file, env)
    return Annotation(
        level="error" if result.fails else "warning",
        message=cause_of(result.failure) or result.outcome,
        title=f"{printable(result.id)} ({_marks(result)})",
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
    trace = last_lines(result.failure.details or result.failure.output, _TRACE_LINES)
    folded = f"<details><summary>Details</summary>\n\n{code_block(trace)}\n\n</details>"
    return f"{_entry(result)}\n\n{folded}" if trace else _entry(result)


def _entry(result: CaseResult) -> str:
    assert result.failure
    entry = f"**{result.outcome.title()}** {code_span(printable(result.id))} ({_marks(result)})"
    return f"{entry}: {code_span(cause)}" if (cause := cause_of(result.failure)) else entry


def _marks(result: CaseResult) -> str:
    return describe_marks(result.outcome, result.mark, result.quarantined)
