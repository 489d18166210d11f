"""Judges a whole run from its jobs' results. The job that does so is the one required check."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from hotlap.hosted.job_results import JobResults
from hotlap.testing.junit.merge import merge
from hotlap.testing.results import DEFAULT_CONFIGURATION, SuiteReport


class RunVerdict(Struct, frozen=True):
    suites: list[SuiteReport]  # with each one's shards joined
    problems: list[str]  # whatever fails the run, other than its tests
    skipped: list[str]  # the jobs that were allowed to be

    @property
    def fails(self) -> bool:
        return bool(self.problems) or any(suite.fails for suite in self.suites)


def judge_run(
    results: Sequence[JobResults], needs: Mapping[str, str], may_skip: Collection[str]
) -> RunVerdict:
    """`needs` has each job's result, since one that failed early has left nothing to judge."""
    skipped = [job for job, result in needs.items() if result == "skipped" and job in may_skip]
    problems = [
        f"the job {job} {'failed' if result == 'failure' else f'was {result}'}"
        for job, result in needs.items()
        if result != "success" and job not in skipped
    ]
    suites = []
    for reports in _by_suite(results):
        merged = merge(reports)
        suites.append(merged.report)
        name = merged.report.configuration
        of_suite = "" if name == DEFAULT_CONFIGURATION else f"{name}: "
        problems += [of_suite + problem for problem in merged.problems]
        problems += [
            f"{of_suite}the tests of {job} could not run to their end"
            for job, report in reports.items()
            if report.fault
        ]
    return RunVerdict(suites, problems, skipped)


def _by_suite(results: Sequence[JobResults]) -> Iterator[dict[str, SuiteReport]]:
    """Shards that collected different tests make two suites, each of which lacks a shard."""
    sharded: dict[object, dict[str, SuiteReport]] = defaultdict(dict)
    for one in results:
        for report in one.tests:
            if not (shard := report.shard):
                yield {one.job: report}
                continue
            reports, name = sharded[report.configuration, shard.count, shard.suite_digest], one.job
            while name in reports:
                name += " again"
            reports[name] = report
    yield from sharded.values()
