"""The words for a report, which the terminal, annotations and step summaries share."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from hotlap.checks.annotations import printable
from hotlap.common.ansi import without_colours
from hotlap.common.formatting import counted
from hotlap.store.tests.records import Mark, Outcome
from hotlap.testing.history.durations import file_of
from hotlap.testing.results import FAILING, CaseAttempt, CaseResult, Omission, SuiteReport

_MARKS: dict[Mark | None, str] = {
    "new": "new",
    "known flaky": "known flaky",
    "failing on default": "also failing on the default branch",
    None: "",
}
_OMITTED: dict[Omission, str] = {"unaffected": "unaffected", "budget": "over the budget"}
_WHY_OMITTED = {
    "unaffected": "that no change can reach",
    "budget": "for which the budget had no time",
}
_ORDER = ("failed", "error", "flaky", "quarantined", "passed", "skipped", "xfailed", "xpassed")


def counts_of(results: Iterable[CaseResult]) -> dict[str, int]:
    """Each test counts once: a failure in quarantine as that, and not as a failure."""
    counts = Counter("quarantined" if one.muted else one.outcome for one in results)
    return {word: counts[word] for word in _ORDER}


def tally(results: Iterable[CaseResult]) -> str:
    counts = ((word, count) for word, count in counts_of(results).items() if count)
    parts = (counted(n, word) if word == "error" else f"{n} {word}" for word, n in counts)
    return ", ".join(parts) or "no tests"


def tally_of(*reports: SuiteReport) -> str:
    """With the tests that were left out."""
    results = [result for report in reports for result in report.results]
    counts = Counter(why for report in reports for why in report.left_out.values())
    omitted = [f"{counts[why]} {words}" for why, words in _OMITTED.items() if counts[why]]
    return ", ".join([tally(results), *omitted] if results or not omitted else omitted)


def omissions(report: SuiteReport, limit: int) -> Iterator[str]:
    """Says which tests were left out and why, in so many lines at most for each reason."""
    for why, cause in _WHY_OMITTED.items():
        if not (tests := [test for test, its in report.left_out.items() if its == why]):
            continue
        yield f"Left out {counted(len(tests), 'test')} {cause}:"
        if why == "unaffected" or len(tests) > limit:
            files = Counter(map(file_of, tests))
            tests = [f"{file} ({count})" for file, count in sorted(files.items())]
        yield from (f"  {printable(name)}" for name in tests[:limit])
        if len(tests) > limit:
            yield f"  And {counted(len(tests) - limit, 'more file')}; --json names every test."


def failed_results(results: Iterable[CaseResult]) -> list[CaseResult]:
    """Those that failed at least once; what needs attention most comes first."""
    failed = (one for one in results if one.failure)
    return sorted(failed, key=lambda one: (one.quarantined, not one.fails, one.mark != "new"))


def describe_marks(outcome: Outcome, mark: Mark | None, quarantined: bool) -> str:
    """Such as "known flaky, passed on a retry"."""
    retry = "" if outcome in FAILING else "passed on a retry"
    words = (_MARKS[mark], retry, "quarantined" if quarantined else "")
    return ", ".join(filter(None, words))


def cause_of(attempt: CaseAttempt) -> str:
    return headline(attempt.message or attempt.details)


def headline(text: str, width: int = 200) -> str:
    """The first paragraph on one line. It is cut between words: half a secret is not masked."""
    paragraph = re.split(r"\n\s*\n", without_colours(text[: 50 * width]).strip())[0]
    words = " ".join(paragraph.split())
    if len(words) > width:
        words = words[: width + 1].rpartition(" ")[0] + " ..."
    return printable(words)


def last_lines(text: str, count: int) -> list[str]:
    lines = without_colours(text).expandtabs(4).strip("\n").splitlines()
    return [printable(line) if len(line) < 300 else headline(line, 300) for line in lines[-count:]]
