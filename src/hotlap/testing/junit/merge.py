"""Joins the reports of shards, and proves that every test ran exactly once."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from hotlap.testing.results import CaseResult, SuiteReport, digest_of

_MAX_NAMED = 10


class Merged(Struct, frozen=True):
    report: SuiteReport
    problems: list[str]
    proven: bool  # Reports that are not of shards can be free of problems, and prove nothing.

    @property
    def report_with_problems(self) -> SuiteReport:
        """For a file, which must not look whole to whatever reads it next."""
        fault = "; ".join(filter(None, (self.report.fault, *self.problems)))
        return replace(self.report, fault=fault)


def merge(reports: Mapping[str, SuiteReport], quarantine: Container[str] = ()) -> Merged:
    """`reports` has at least one, by the name that messages are to call it."""
    results: dict[str, CaseResult] = {}
    sources = defaultdict(list)
    for name, report in reports.items():
        for result in report.results:
            sources[result.id].append(name)
            known = results.get(result.id)
            if not known or (result.failure and not known.fails):  # A repeat hides no failure.
                is_muted = result.quarantined or result.id in quarantine
                results[result.id] = replace(result, quarantined=is_muted)
    left_out = {test: why for one in reports.values() for test, why in one.left_out.items()}
    is_sharded = any(report.shard for report in reports.values())
    problems = list(_gaps(reports, {*results, *left_out}) if is_sharded else ())
    problems += _repeats({test: names for test, names in sources.items() if len(names) > 1})
    whole = SuiteReport(
        list(results.values()),
        configuration=next(iter(reports.values())).configuration,
        fault="; ".join(dict.fromkeys(one.fault for one in reports.values() if one.fault)),
        duration=sum(report.duration for report in reports.values()),
        started=min(report.started for report in reports.values()),
        properties=tuple(dict.fromkeys(one for r in reports.values() for one in r.properties)),
        left_out={test: why for test, why in left_out.items() if test not in results},
    )
    return Merged(whole, problems, proven=is_sharded and not problems)


def _gaps(reports: Mapping[str, SuiteReport], tests: Collection[str]) -> Iterator[str]:
    """`tests` are those that ran, or that a shard says it left out."""
    shards = {name: report.shard for name, report in reports.items() if report.shard}
    first_name, first = next(iter(shards.items()))
    for name, report in reports.items():
        shard, both = report.shard, f"{name} and {first_name}"
        if not shard:
            yield f"{name} is not the report of a shard; leave it out"
        elif report.configuration != reports[first_name].configuration:
            yield f"{both} are of different configurations; merge each configuration apart"
        elif shard.count != first.count:
            yield f"{both} are of different splits, into {shard.count} and {first.count} shards"
        elif shard.suite_digest != first.suite_digest:
            sizes = f"{shard.suite_size} and {first.suite_size}"
            yield f"{both} collected different tests ({sizes}); give them the same arguments"
    seen = Counter(shard.number for shard in shards.values())
    for number in range(1, first.count + 1):
        if seen[number] != 1:
            yield f"shard {number}/{first.count} has {seen[number] or 'no'} reports"
    if len(tests) < first.suite_size:
        yield f"{first.suite_size - len(tests)} of {first.suite_size} tests did not run"
    elif digest_of(tests) != first.suite_digest:
        yield f"the {len(tests)} tests that ran are not the {first.suite_size} collected"


def _repeats(sources: Mapping[str, list[str]]) -> Iterator[str]:
    for test in list(sources)[:_MAX_NAMED]:
        yield f"{test} ran {len(sources[test])} times, in {' and '.join(sources[test])}"
    if len(sources) > _MAX_NAMED:
        yield f"{len(sources) - _MAX_NAMED} more tests ran more than once"
