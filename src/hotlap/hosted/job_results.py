"""What one job hands to the run's last job in an artifact: the reports that its commands left.

GitHub masks secrets in logs, but not in artifacts, caches or comments. So results travel as names,
outcomes and numbers, without the text of any error.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hotlap.bench.results import Sweep
from hotlap.checks.gates.size import Measurement
from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import reports_left
from hotlap.store.tests.usage import UsageReport
from hotlap.testing.results import CaseAttempt, SuiteReport

T = TypeVar("T")


class JobResults(Struct, frozen=True):
    job: str  # the same in each attempt and run
    attempt: int
    tests: list[SuiteReport]
    sizes: list[dict[str, Measurement]]
    sweeps: list[Sweep]
    comparisons: list[str]  # of benchmarks, as Markdown
    usage: list[UsageReport] = []


def gather_results(folder: Path, job: str, attempt: int) -> JobResults:
    def left(kind: str, shape: type[T]) -> list[T]:
        return [_read(file, shape) for _, file in reports_left(folder, [kind])]

    return JobResults(
        job,
        attempt,
        tests=list(map(_without_messages, left("tests", SuiteReport))),
        sizes=left("sizes", dict[str, Measurement]),
        sweeps=list(map(_without_reasons, left("benchmarks", Sweep))),
        comparisons=left("comparisons", str),
        usage=left("usage", UsageReport),
    )


def write_results(results: JobResults, folder: Path) -> Path:
    """Under a name that no other job's file has."""
    file = folder / f"results-{os.urandom(8).hex()}.json"
    file.write_bytes(msgspec.json.encode(results))
    return file


def read_results(folder: Path) -> list[JobResults]:
    """Those of all attempts, the earliest first."""
    found = (_read(file, JobResults) for file in folder.rglob("results-*.json"))
    return sorted(found, key=lambda one: (one.attempt, one.job))


def of_last_attempts(every: Iterable[JobResults]) -> list[JobResults]:
    """A job that was run again has its earlier artifacts too."""
    every = list(every)
    last = {one.job: one.attempt for one in sorted(every, key=lambda one: one.attempt)}
    return sorted((one for one in every if one.attempt == last[one.job]), key=lambda one: one.job)


def _read(file: Path, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(file.read_bytes(), type=shape)
    except (OSError, msgspec.DecodeError) as error:
        fix = "use one version of Hotlap's action in all jobs of a run"
        raise HotlapError(f"cannot read the results in {file}: {error}; {fix}") from None


def _without_messages(report: SuiteReport) -> SuiteReport:
    results = [
        replace(one, attempts=tuple(CaseAttempt(a.outcome, a.duration) for a in one.attempts))
        for one in report.results
    ]
    return replace(report, results=results)


def _without_reasons(sweep: Sweep) -> Sweep:
    return replace(sweep, results=tuple(replace(one, reason="") for one in sweep.results))
