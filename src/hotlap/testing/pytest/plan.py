"""From what pytest collected to the tests of this shard, in the order in which they run."""

from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import Struct

from hotlap.testing.history.durations import estimate, file_of
from hotlap.testing.pytest.messages import SuiteCollected
from hotlap.testing.pytest.ordering import LastFailed, longest_files_first, ordered, touched_files
from hotlap.testing.request import SuiteRequest
from hotlap.testing.results import Shard, digest_of
from hotlap.testing.sharding import split


class ShardPlan(Struct, frozen=True):
    suite: SuiteCollected
    tests: list[str]  # with the files that were skipped as a whole
    times: dict[str, float]
    shard: Shard | None
    last_failed: LastFailed


def make_plan(
    request: SuiteRequest, suite: SuiteCollected, skipped: Sequence[str], changed: Collection[Path]
) -> ShardPlan:
    tests, shard = [*suite.ids, *skipped], None
    last_failed = LastFailed(suite.cache)
    if choice := request.shard:
        shard = Shard(choice.number, choice.of, len(tests), digest_of(tests))
        own = set(split(estimate(tests, request.durations), choice.of)[choice.number - 1])
        if request.durations and tests and request.durations.keys().isdisjoint(tests):
            request.say(_none_is_timed(tests, request.durations))
        if suite.only_failed and not last_failed.tests.isdisjoint(tests):
            own &= last_failed.tests
        tests = [test for test in tests if test in own]
    times = estimate(tests, {**request.known.durations, **request.durations})
    if not request.keep_order:
        tests = longest_files_first(tests, times) if request.workers > 1 else tests
        touched = touched_files(set(map(file_of, tests)), Path(suite.root), changed)
        tests = ordered(tests, request.known.failed_last | last_failed.tests, touched)
    return ShardPlan(suite, tests, times, shard, last_failed)


def _none_is_timed(tests: Sequence[str], timed: Collection[str]) -> str:
    evidence = f"the times are for ids like {min(timed)}, and these are like {tests[0]}"
    return f"hotlap: no test here has a time, so the shards are split by count: {evidence}"
