"""Chooses a shard's tests, and puts first the files likeliest to fail."""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from hotlap.testing.history.durations import estimate, file_of
from hotlap.testing.pytest.messages import SuiteCollected
from hotlap.testing.pytest.selection import select
from hotlap.testing.quarantine import Quarantine
from hotlap.testing.request import SuiteRequest
from hotlap.testing.results import Omission, Shard, digest_of
from hotlap.testing.sharding import split

_IMPORT = re.compile(rb"^[ \t]*(?:from +[\w.]+ +import +\([^)]*|(?:from|import) .*)", re.MULTILINE)


class LastFailed:
    """pytest's own list. A process that crashes cannot write it, and workers overwrite it."""

    def __init__(self, cache: str) -> None:
        self._path = Path(cache, "v/cache/lastfailed") if cache else Path(os.devnull)
        self.tests: set[str] = set()
        with contextlib.suppress(OSError, ValueError, TypeError):
            self.tests = set(json.loads(self._path.read_bytes()))

    def update(self, failed: Iterable[str], ran: Iterable[str]) -> None:
        tests = self.tests.difference(ran).union(failed)
        if not tests and not self.tests:
            return
        with contextlib.suppress(OSError):
            if not self._path.parent.exists():
                self._path.parent.mkdir(parents=True)
                (self._path.parents[2] / ".gitignore").write_text("*\n")
            self._path.write_text(json.dumps(dict.fromkeys(sorted(tests), True), indent=2))


class ShardPlan(Struct, frozen=True):
    suite: SuiteCollected
    tests: list[str]  # with the files that were skipped as a whole
    times: dict[str, float]
    shard: Shard | None
    last_failed: LastFailed
    left_out: dict[str, Omission]
    repeated: set[str]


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
    for warning in request.quarantine.warnings(_stale_entries(request.quarantine, suite, skipped)):
        request.say(f"hotlap: {warning}")
    failed = request.known.failed_last | last_failed.tests
    touched = _touched_files(set(map(file_of, tests)), Path(suite.root), changed)
    if not (request.keep_order or suite.is_ordered):
        tests = _longest_files_first(tests, times) if request.workers > 1 else tests
        tests = _ordered(tests, failed, touched)
    tests, left_out, repeated = select(request, suite, tests, times, failed, touched)
    return ShardPlan(suite, tests, times, shard, last_failed, left_out, repeated)


def _none_is_timed(tests: Sequence[str], timed: Collection[str]) -> str:
    evidence = f"the times are for ids like {min(timed)}, and these are like {tests[0]}"
    return f"hotlap: no test here has a time, so the shards are split by count: {evidence}"


def _stale_entries(
    quarantine: Quarantine, suite: SuiteCollected, skipped: Sequence[str]
) -> list[str]:
    """Those that match no test, unless they may be for one that this run was not asked for."""
    tests = [*suite.ids, *suite.deselected]
    whole = set() if suite.is_narrowed else set(map(file_of, tests))
    return [
        entry
        for entry in quarantine.unmatched([*tests, *skipped])
        if file_of(entry) in whole or not os.path.exists(Path(suite.root, file_of(entry)))
    ]


def _ordered(tests: Sequence[str], failed: Collection[str], touched: Collection[str]) -> list[str]:
    """Files move whole, so that a test follows the same tests of its file on every run."""
    failing = {file_of(test) for test in tests if test in failed}
    return sorted(tests, key=lambda one: (file_of(one) not in failing, file_of(one) not in touched))


def _longest_files_first(tests: Sequence[str], times: Mapping[str, float]) -> list[str]:
    """So that no worker starts on a long file when the others are nearly done."""
    totals: dict[str, float] = defaultdict(float)
    for test in tests:
        totals[file_of(test)] += times[test]
    return sorted(tests, key=lambda test: (-totals[file_of(test)], file_of(test)))


def _touched_files(files: Iterable[str], root: Path, changed: Collection[Path]) -> set[str]:
    """The test files that changed, are under a changed conftest, or name or import what changed."""
    folders = {path.parent for path in changed if path.name == "conftest.py"}
    names = set(map(_module_name, changed))
    modules = {_module_name(path) for path in changed if path.suffix in (".py", ".pyx")}

    def is_touched(path: Path) -> bool:
        return (
            path in changed
            or not folders.isdisjoint(path.parents)
            or path.stem.removeprefix("test_").removesuffix("_test") in names
            or bool(modules and not modules.isdisjoint(_imported_names(path)))
        )

    return {file for file in files if is_touched(root.resolve() / file)} if changed else set()


def _module_name(path: Path) -> str:
    return path.parent.name if path.stem == "__init__" else path.stem


def _imported_names(path: Path) -> set[str]:
    try:
        statements = b" ".join(_IMPORT.findall(path.read_bytes()))
    except OSError:
        return set()
    return set(re.findall(r"\w+", statements.decode(errors="replace")))
