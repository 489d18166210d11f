"""The report that `hotlap env --json` prints and a run keeps, and how two of them differ."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

FRAMEWORKS = ("torch", "jax", "torch_xla", "onnxruntime", "paddle", "deepspeed", "transformers")


class Component(Struct, frozen=True):
    status: Literal["ok", "missing", "broken"]
    version: str = ""
    facts: dict[str, str] = {}
    remark: str = ""  # why it is broken, or what was odd about it


class Accelerator(Struct, frozen=True):
    kind: str
    id: str
    model: str = ""
    memory: int = 0


class EnvironmentReport(Struct, frozen=True, kw_only=True):
    format: Literal[1]
    devices: tuple[Accelerator, ...] = ()
    components: dict[str, Component]  # only those that were probed
    warnings: tuple[str, ...] = ()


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


def _differences(name: str, before: Component, now: Component) -> Iterator[Difference]:
    if (before.status, before.version) != (now.status, now.version):
        yield Difference(name, _state(before), _state(now))
    if before.status == now.status:
        for fact in before.facts | now.facts:
            if before.facts.get(fact) != now.facts.get(fact):
                yield Difference(f"{name}.{fact}", before.facts.get(fact), now.facts.get(fact))


def _state(finding: Component) -> str:
    if finding.status == "ok":
        return finding.version or "present"
    return f"{finding.version} ({finding.status})" if finding.version else finding.status
