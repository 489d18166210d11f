"""What changed between two environment reports."""

from collections.abc import Iterator

from msgspec import Struct

from hotlap.checks.environment.report import EnvironmentReport, ProbeResult


class Difference(Struct, frozen=True):
    name: str  # such as "torch" or "torch.cuda"
    before: str | None
    now: str | None


class EnvironmentDiff(Struct, frozen=True):
    against: str
    differences: list[Difference]
    not_compared: list[str]  # what the earlier report did not probe


def compare(against: str, before: EnvironmentReport, now: EnvironmentReport) -> EnvironmentDiff:
    differences = [
        difference
        for name, finding in now.components.items()
        if name in before.components
        for difference in _differences(name, before.components[name], finding)
    ]
    unknown = [name for name in now.components if name not in before.components]
    return EnvironmentDiff(against, differences, unknown)


def _differences(name: str, before: ProbeResult, now: ProbeResult) -> Iterator[Difference]:
    if (before.status, before.version) != (now.status, now.version):
        yield Difference(name, _state(before), _state(now))
    if before.status == now.status:
        for fact in before.facts | now.facts:
            if before.facts.get(fact) != now.facts.get(fact):
                yield Difference(f"{name}.{fact}", before.facts.get(fact), now.facts.get(fact))


def _state(finding: ProbeResult) -> str:
    if finding.status == "ok":
        return finding.version or "present"
    return f"{finding.version} ({finding.status})" if finding.version else finding.status
