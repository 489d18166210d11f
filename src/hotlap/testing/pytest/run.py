"""Runs a pytest suite from start to end, and makes its report."""

import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from hotlap.common.errors import HotlapError
from hotlap.testing.pytest.coordinator import Coordinator
from hotlap.testing.pytest.supervisor import PytestSupervisor
from hotlap.testing.request import SuiteRequest
from hotlap.testing.results import FAILING, CaseResult, SuiteReport


class SuiteOutcome(NamedTuple):
    report: SuiteReport | None  # None if pytest was only asked something, as with --collect-only
    junitxml: Path | None = None  # pytest's own report, if it holds only its last process's tests


def run_pytest(request: SuiteRequest) -> SuiteOutcome:
    python = shutil.which("python") or shutil.which("python3")
    if not python:
        raise HotlapError("there is no python on PATH; activate the project's environment")
    started = time.time()
    supervisor = PytestSupervisor(request, python)
    supervisor.run()
    coordinator = supervisor.coordinator
    plan, fault = coordinator.plan, coordinator.fault or coordinator.plugin_fault
    if not fault and (not plan or plan.suite.only_lists):
        return SuiteOutcome(None)
    results = _results(coordinator, plan.suite.root if plan else ".")
    shard = plan.shard if plan else None
    report = SuiteReport(
        results, request.configuration, shard, fault, time.time() - started, started
    )
    if not plan:
        return SuiteOutcome(report)
    ran = {result.id for result in results}
    plan.last_failed.update((one.id for one in results if one.outcome in FAILING), ran)
    if not plan.suite.only_lists and (left := sum(test not in ran for test in plan.tests)):
        request.say(f"hotlap: {left} of {len(plan.tests)} tests did not run")
    is_partial = plan.suite.junitxml and (supervisor.launches > 1 or any(map(_crashed, results)))
    junitxml = Path(os.path.expandvars(plan.suite.junitxml)).expanduser()  # as pytest reads it
    return SuiteOutcome(report, junitxml if is_partial else None)


def _results(coordinator: Coordinator, root: str) -> list[CaseResult]:
    files = {file for file, _ in coordinator.locations.values()}
    from_here = {file: os.path.relpath(os.path.join(root, file)) for file in files}
    results = []
    for test, attempts in coordinator.queue.attempts.items():
        file, line = coordinator.locations.get(test, ("", 0))
        results.append(CaseResult(test, tuple(attempts), from_here.get(file, ""), line))
    return results


def _crashed(result: CaseResult) -> bool:
    return any(attempt.crash for attempt in result.attempts)
