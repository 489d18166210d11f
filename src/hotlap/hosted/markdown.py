"""A run's report as Markdown, for its pull request and for its summary. Names stay text."""

from collections.abc import Iterator, Mapping, Sequence

from hotlap.checks.annotations import code_span, printable
from hotlap.checks.gates.size import Measurement
from hotlap.common.formatting import size, size_change
from hotlap.hosted.context import HostedRun
from hotlap.hosted.job_results import JobResults
from hotlap.hosted.verdict import RunVerdict
from hotlap.testing import wording
from hotlap.testing.results import DEFAULT_CONFIGURATION, CaseResult

_MAX_LISTED = 30
_MAX_NAME = 200
_MAX_CHARACTERS = 65_000  # GitHub takes 65,536 in a comment.


def run_report(
    run: HostedRun,
    verdict: RunVerdict,
    results: Sequence[JobResults],
    baseline_sizes: Mapping[str, Measurement],
) -> str:
    over_budget = [test for suite in verdict.suites for test in suite.over_budget]
    outcome = "❌ Failed" if verdict.fails else "✅ Passed"
    where = f"[Run {run.variable('RUN_NUMBER')}]({run.url}) of {_text(run.variable('WORKFLOW'))}"
    blocks = [
        f"### {outcome}: {wording.tally_of(*verdict.suites)}",
        f"{where} at {run.commit[:10]}. Each job's summary has its errors.",
        *_section("Problems", list(map(_text, verdict.problems))),
        *_tests(verdict),
        *_section("Tests that the budget had no time for", list(map(_text, over_budget))),
        *_section("Jobs that were skipped", list(map(_text, verdict.skipped))),
        *_section("Size changes", list(_size_changes(results, baseline_sizes))),
    ]
    for one in results:
        blocks += [f"#### Benchmarks of {_text(one.job)}\n\n##{text}" for text in one.comparisons]
    return _fitted(blocks)


def _tests(verdict: RunVerdict) -> Iterator[str]:
    titles = ("New failures", "Also failing on the default branch", "Known flakes", "New flakes")
    groups: dict[str, list[str]] = {title: [] for title in (*titles, "In quarantine")}
    for suite in verdict.suites:
        name = suite.configuration
        where = "" if name == DEFAULT_CONFIGURATION else f" in {_text(name)}"
        for result in wording.failed_results(suite.results):
            title, remark = _group_of(result)
            groups[title].append(f"{_text(result.id)}{where}{remark}")
    for title, entries in groups.items():
        yield from _section(title, entries)


def _group_of(result: CaseResult) -> tuple[str, str]:
    """With what else there is to say of it."""
    has_passed = result.outcome == "flaky"
    if result.mark == "failing on default":
        remark = " (passed on a retry)" if has_passed else " (muted)" if result.muted else ""
        return "Also failing on the default branch", remark
    if result.quarantined:
        return "In quarantine", ""
    if result.mark == "known flaky":
        return "Known flakes", " (passed on a retry)" if has_passed else " (failed)"
    return ("New flakes", " (passed on a retry)") if has_passed else ("New failures", "")


def _size_changes(
    results: Sequence[JobResults], baseline: Mapping[str, Measurement]
) -> Iterator[str]:
    measured = {name: one for job in results for sizes in job.sizes for name, one in sizes.items()}
    for name, now in measured.items():
        before, shown = baseline.get(name), f"{_text(name.removeprefix('/'))}: {size(now.size)}"
        if before is None:
            yield f"{shown}, new"
        elif before.size != now.size:
            yield f"{shown}, {size_change(before.size, now.size)}"


def _section(title: str, entries: list[str]) -> Iterator[str]:
    if entries := list(dict.fromkeys(entries)):
        lines = [f"- {entry}" for entry in entries[:_MAX_LISTED]]
        lines += [f"- and {len(entries) - _MAX_LISTED} more"] if entries[_MAX_LISTED:] else []
        yield "\n".join([f"#### {title}", "", *lines])


def _text(name: str) -> str:
    return code_span(printable(name[:_MAX_NAME]) + ("…" if name[_MAX_NAME:] else ""))


def _fitted(blocks: list[str]) -> str:
    """What matters most comes first, and no block is cut, which could open its markup."""
    text = ""
    for block in blocks:
        if len(text) + len(block) > _MAX_CHARACTERS:
            return f"{text}The rest is too long for a comment; see the jobs' summaries.\n"
        text += f"{block.rstrip()}\n\n"
    return text
