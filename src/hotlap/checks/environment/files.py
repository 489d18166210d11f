"""Reports on disk: those that people save, and the one that a job leaves for its runner."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from hotlap.checks.environment.inspection import MACHINE_PARTS, make_report
from hotlap.checks.environment.report import Accelerator, Component, EnvironmentReport
from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import job_folder, leave_report
from hotlap.common.text import read_text

_KIND = "environment"


def read_report(path: Path) -> EnvironmentReport:
    text = read_text(path)
    try:
        return msgspec.json.decode(text, type=EnvironmentReport)
    except (msgspec.DecodeError, RecursionError) as error:
        fix = "save one with `hotlap env --json > FILE`"
        raise HotlapError(f"{path} is not an environment report ({error}); {fix}") from None


def add_to_job_report(report: EnvironmentReport, env: Mapping[str, str]) -> str:
    """Inside a job, adds to what earlier steps found. Gives a warning if that is not possible."""
    if not (folder := job_folder(env)):
        return ""
    with contextlib.suppress(HotlapError):
        report = _updated(read_report(folder / f"{_KIND}.json"), report)
    return leave_report(folder, _KIND, msgspec.json.encode(report), replace=True)


def masked(content: bytes, mask: Callable[[str], str]) -> bytes:
    """Field by field, so that a secret such as "ok" or "1" leaves the report readable."""

    def hidden(finding: Component) -> Component:
        facts = {mask(name): mask(value) for name, value in finding.facts.items()}
        return Component(finding.status, mask(finding.version), facts, mask(finding.remark))

    report = msgspec.json.decode(content, type=EnvironmentReport)
    safe = EnvironmentReport(
        format=report.format,
        devices=tuple(
            Accelerator(mask(one.kind), mask(one.id), mask(one.model), one.memory)
            for one in report.devices
        ),
        components={mask(name): hidden(one) for name, one in report.components.items()},
        warnings=tuple(map(mask, report.warnings)),
    )
    return msgspec.json.encode(safe)


def _updated(earlier: EnvironmentReport, later: EnvironmentReport) -> EnvironmentReport:
    kept, python = earlier.components, later.components.get("python")
    if python and python != kept.get("python"):  # The packages were another Python's.
        kept = {name: finding for name, finding in kept.items() if name in MACHINE_PARTS}
    devices = later.devices if "devices" in later.components else earlier.devices
    return make_report(kept | later.components, devices)
