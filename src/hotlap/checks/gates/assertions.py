"""Claims about the environment, written as pip's requirements are: `torch==2.1.*`, `openmp`."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from hotlap.checks.environment.inspection import MACHINE_PARTS, Inspection
from hotlap.checks.environment.report import Component
from hotlap.common.errors import HotlapError

# These mean torch's own, as in DeepSpeed's and PyTorch's checks. Without torch, the machine's.
_WITHOUT_TORCH = {"cuda": "nvcc", "rocm": "hipcc", "openmp": "openmp"}
_NOT_PACKAGES = (*MACHINE_PARTS, *_WITHOUT_TORCH, "python")
_EXAMPLES = "write it as 'torch==2.1.*', 'cuda>=12.1,<13' or openmp, in quotes for the shell"


class Assertion(NamedTuple):
    text: str
    name: str
    versions: SpecifierSet


class AssertionVerdict(Struct, frozen=True):
    assertion: str
    holds: bool
    found: str


def parse_assertion(text: str) -> Assertion:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise HotlapError(f'"{text}" is not an assertion; {_EXAMPLES}') from None
    if requirement.extras or requirement.marker or requirement.url:
        raise HotlapError(f'"{text}" has more than a name and versions; {_EXAMPLES}')
    name = canonicalize_name(requirement.name).replace("torch-xla", "torch_xla")
    versions = requirement.specifier
    if versions and name in ("openmp", "shm"):
        raise HotlapError(f'"{text}" cannot be checked by version; write only {name}')
    if name in _NOT_PACKAGES:  # Nobody means CUDA 12.4.0 alone by 12.4.
        prefixes = (re.sub(r"^([=!]=[\d.]+)$", r"\1.*", str(one)) for one in versions)
        versions = SpecifierSet(",".join(prefixes))
    return Assertion(text, name, versions)


def judge(assertions: Sequence[Assertion], inspection: Inspection) -> list[AssertionVerdict]:
    names = {"torch" if one.name in _WITHOUT_TORCH else one.name for one in assertions}
    inspection.probe(names if names.issubset(MACHINE_PARTS) else {*names, "python"})
    if "torch" in names and inspection.found["torch"].status == "missing":
        inspection.probe(_WITHOUT_TORCH[a.name] for a in assertions if a.name in _WITHOUT_TORCH)
    return [_verdict(assertion, inspection.found) for assertion in assertions]


def _verdict(assertion: Assertion, found: Mapping[str, Component]) -> AssertionVerdict:
    name = assertion.name
    if name not in _WITHOUT_TORCH:
        holds, seen = _of_component(assertion, name, found[name])
    elif found["torch"].status == "missing":
        holds, seen = _of_component(assertion, _WITHOUT_TORCH[name], found[_WITHOUT_TORCH[name]])
        seen = f"there is no torch, and {seen}"
    else:
        holds, seen = _of_torchs_build(assertion, found["torch"])
    return AssertionVerdict(assertion.text, holds, seen)


def _of_component(assertion: Assertion, name: str, finding: Component) -> tuple[bool, str]:
    if name == "devices":
        count = finding.version or "0"
        holds = _matches(count, assertion.versions) if assertion.versions else count != "0"
        return holds, f"the number of devices is {count}"
    if finding.status != "ok":
        return False, ": ".join(filter(None, (f"{name} is {finding.status}", finding.remark)))
    holds, seen = _matches(finding.version, assertion.versions), finding.version or "present"
    exact = re.fullmatch(r"==([\d.]+)", str(assertion.versions))
    if not holds and exact and seen.startswith(f"{exact[1]}."):
        seen += f"; for any {exact[1]} release, write '{name}=={exact[1]}.*'"
    return holds, f"{name} is {seen}"


def _of_torchs_build(assertion: Assertion, torch: Component) -> tuple[bool, str]:
    if torch.status != "ok":
        return False, f"torch is broken: {torch.remark}"
    built, label = torch.facts.get(assertion.name), f"torch {torch.version}"
    if assertion.name == "openmp":
        return built == "yes", f"{label} is built {'with' if built == 'yes' else 'without'} OpenMP"
    if not built:
        return False, f"{label} is a {torch.facts['build'].upper()} build"
    holds = _matches(built, assertion.versions)
    return holds, f"{label} is built for {assertion.name.upper()} {built}"


def _matches(version: str, versions: SpecifierSet) -> bool:
    """Nightly builds count. Of a version such as a kernel's, the leading numbers do."""
    if not versions:
        return True
    try:
        return versions.contains(Version(version), prereleases=True)
    except InvalidVersion:
        numbers = re.match(r"\d+(?:\.\d+)*", version)
        return bool(numbers and versions.contains(numbers[0]))
