"""Which of a shard's tests run under `--affected` and `--budget`, and which are repeated."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hotlap.checks.annotations import printable
from hotlap.common.errors import HotlapError
from hotlap.common.formatting import counted
from hotlap.testing.history.durations import file_of
from hotlap.testing.pytest.edits import edited_tests
from hotlap.testing.pytest.messages import SuiteCollected
from hotlap.testing.request import SuiteRequest
from hotlap.testing.results import Omission, Priority, RunReason

_FAILED = RunReason(Priority.FAILED, "failed last time")
_REPEATED = RunReason(Priority.NEW, "new or changed, and so repeated")
_WITH_ITS_FILE = RunReason(Priority.OTHER, "in a file whose tests may depend on their order")
_MAX_REASONS = 10


class ChosenTests(NamedTuple):
    tests: list[str]
    left_out: dict[str, Omission]
    repeated: set[str]


def select(
    request: SuiteRequest,
    suite: SuiteCollected,
    tests: list[str],
    times: Mapping[str, float],
    failed: Collection[str],
    touched: Collection[str],  # files
) -> ChosenTests:
    new = _new_tests(request, suite, tests) if request.repeats > 1 or request.budget else set()
    repeated = new if request.repeats > 1 else set()
    left_out: dict[str, Omission] = {}
    reasons: dict[str, RunReason] = {}
    if request.affected:
        options = {"--timeout": str(request.timeout), "--ranks": str(request.ranks)}
        request.affected.read_conditions(suite.root, options)
    if request.affected and not request.runs_everything:
        reasons = request.affected.reasons_to_run(tests)
        reasons |= dict.fromkeys(repeated, _REPEATED) | {t: _FAILED for t in tests if t in failed}
        if suite.is_ordered:
            files = set(map(file_of, reasons))
            reasons = {t: _WITH_ITS_FILE for t in tests if file_of(t) in files} | reasons
        for line in _explanation(reasons, len(tests)):
            request.say(line)
        left_out = {test: "unaffected" for test in tests if test not in reasons}
        tests = [test for test in tests if test in reasons]
    if request.budget:
        priorities = {
            test: min(
                reasons[test].priority if reasons else Priority.OTHER,
                _priority(test, failed, new, touched, request.known.flaky),
            )
            for test in tests
        }
        costs = {test: times[test] * (request.repeats if test in repeated else 1) for test in tests}
        timed = request.known.durations.keys() | request.durations.keys()
        room = request.budget * max(suite.xdist_workers, request.workers)
        fitting = _fitting(priorities, {t: costs[t] * (t in timed) for t in tests}, room)
        left_out |= {test: "budget" for test in tests if test not in fitting}
        tests = [test for test in tests if test in fitting]
        if not (request.keep_order or suite.is_ordered):
            tests = _likeliest_files_first(tests, priorities, costs)
    if repeated := repeated.intersection(tests):
        count = counted(len(repeated), "new or changed test")
        request.say(f"hotlap: running {count} {request.repeats} times")
    return ChosenTests(tests, left_out, repeated)


def _new_tests(request: SuiteRequest, suite: SuiteCollected, tests: Sequence[str]) -> set[str]:
    """History tells of a new parameter that is listed outside the test's function."""
    known = request.known.durations
    functions = {test.partition("[")[0] for test in known}
    new = {test for test in tests if test not in known and test.partition("[")[0] in functions}
    try:
        return new | edited_tests(tests, Path(suite.root), os.environ)
    except HotlapError as error:
        if request.repeats > 1:
            raise HotlapError(f"--repeat-new cannot tell which tests are new: {error}") from None
        return new


def _priority(
    test: str,
    failed: Collection[str],
    new: Collection[str],
    touched: Collection[str],
    flaky: Collection[str],
) -> Priority:
    if test in failed:
        return Priority.FAILED
    if test in new:
        return Priority.NEW
    return Priority.NEAR if file_of(test) in touched or test in flaky else Priority.OTHER


def _fitting(
    priorities: Mapping[str, Priority], costs: Mapping[str, float], room: float
) -> set[str]:
    """The likeliest to fail, and of equals the quickest. The first is taken even if too long."""
    fitting: set[str] = set()
    for test in sorted(priorities, key=lambda test: (priorities[test], costs[test])):
        if costs[test] <= max(room, 0) or not fitting:
            fitting.add(test)
            room -= costs[test]
    return fitting


def _likeliest_files_first(
    tests: Sequence[str], priorities: Mapping[str, Priority], costs: Mapping[str, float]
) -> list[str]:
    by_file = defaultdict(list)
    for test in tests:
        by_file[file_of(test)].append(test)

    def rank(some: list[str]) -> tuple[Priority, float]:
        return min(priorities[test] for test in some), sum(costs[test] for test in some) / len(some)

    return [test for some in sorted(by_file.values(), key=rank) for test in some]


def _explanation(reasons: Mapping[str, RunReason], total: int) -> Iterator[str]:
    counts = Counter(reason.text for reason in sorted(reasons.values()))
    share = f"all {total}" if len(reasons) == total > 1 else f"{len(reasons)} of {total}"
    yield f"hotlap: running {share} {'test' if total == 1 else 'tests'}{':' if counts else ''}"
    shown = list(counts.items())[:_MAX_REASONS]
    yield from (f"{count:>7}  {printable(text)}" for text, count in shown)
    if others := len(reasons) - sum(count for _, count in shown):
        yield f"{others:>7}  for {counted(len(counts) - len(shown), 'other reason')}"
