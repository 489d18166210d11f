"""How long the history of tests takes to answer when it holds a million results."""

import argparse
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from hotlap.store.baselines import BASELINE
from hotlap.store.database import Database
from hotlap.store.reports import ReportOrigin
from hotlap.store.retention import stored_bytes
from hotlap.store.tests import queries
from hotlap.testing.history.stored import read_past_results, record
from hotlap.testing.results import CaseAttempt, CaseResult, SuiteReport

IDENTITY = "https://github.com/example/widgets"
ONE_RUN = "(1, ?, '', '', '', 1, 'push', '', '', 0)"
FAILURE = CaseAttempt("failed", 0.5, "AssertionError: Tensor-likes are not close!")


def name_of(number: int) -> str:
    return f"test/test_ops_{number % 300}.py::TestCommonCUDA::test_out_{number}[float32]"


def made_up_report(tests: int, chance: random.Random) -> SuiteReport:
    """One result in 200 is a failure, and as many pass on a retry."""

    def result(number: int) -> CaseResult:
        passed, luck = CaseAttempt("passed", chance.expovariate(2)), chance.random()
        if luck >= 0.01:
            return CaseResult(name_of(number), (passed,))
        attempts = (FAILURE,) if luck < 0.005 else (FAILURE, passed)
        return CaseResult(name_of(number), attempts, mark="new")

    return SuiteReport([result(number) for number in range(tests)])


def fill(database: Database, tests: int, reports: int) -> float:
    """Gives the seconds that recording took. The last report is run 1's."""
    columns = "id, identity, repository, path, workflow, number, event, ref, sha, started"
    database.execute(f"INSERT INTO runs ({columns}) VALUES {ONE_RUN}", IDENTITY)
    chance, took = random.Random(1), 0.0
    for number in range(1, reports + 1):
        report = made_up_report(tests, chance)
        run = 1 if number == reports else None
        origin = ReportOrigin(IDENTITY, BASELINE, "refs/heads/main", f"{number:040x}", run, 1)
        began = time.perf_counter()
        record(database, origin, report)
        took += time.perf_counter() - began
    return took


def questions(database: Database, test: str) -> dict[str, Callable[[], object]]:
    return {
        "flaky": lambda: queries.flaky_tests(database, IDENTITY),
        "slow": lambda: queries.slow_tests(database, IDENTITY),
        "find a test": lambda: queries.tests_named(database, IDENTITY, test.partition("::")[2]),
        "its history": lambda: queries.history_of(database, IDENTITY, test),
        "a run's failures": lambda: queries.failures_of_run(database, 1),
        "what a run freezes": lambda: (
            read_past_results(database, IDENTITY, "default", BASELINE).durations
        ),
    }


def median_time(ask: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        assert ask(), "the query found nothing"
        times.append(time.perf_counter() - began)
    return sorted(times)[2]


def measure(home: Path, tests: int, results: int) -> None:
    database = Database(home)
    took = fill(database, tests, results // tests)
    counted = stored_bytes(database)
    database.close()
    on_disk = (home / "history.sqlite").stat().st_size
    print(f"{results:,} results of {tests:,} tests: recorded in {took:.1f} s")
    print(f"  {on_disk / 1e6:.0f} MB on disk, counted as {counted / 1e6:.0f} MB")
    for name, ask in questions(Database(home), name_of(tests // 2)).items():
        print(f"  {name:20}{median_time(ask) * 1000:7.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=1_000_000)
    results = parser.parse_args().results
    for reports in (100, 10):
        with tempfile.TemporaryDirectory() as home:
            measure(Path(home), results // reports, results)


if __name__ == "__main__":
    main()
