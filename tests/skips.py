"""Names the skipped tests, with one line for each reason. `--no-skips` fails them instead."""

from collections import Counter, defaultdict

import pytest

from hotlap.common.formatting import counted


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="let only GPU tests skip")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (
        report.skipped
        and item.config.getoption("--no-skips")
        and not item.get_closest_marker("gpu")
    ):
        report.outcome, report.longrepr = "failed", f"no test may skip here: {report.longrepr[2]}"
    return report


def pytest_terminal_summary(terminalreporter):
    files_by_reason = defaultdict(Counter)
    for report in terminalreporter.stats.get("skipped", ()):
        reason = " ".join(report.longrepr[2].removeprefix("Skipped: ").split())
        files_by_reason[reason][report.fspath.removeprefix("tests/")] += 1
    if files_by_reason:
        terminalreporter.section("skipped (-rs gives each one's line)", yellow=True)
    for reason, files in sorted(files_by_reason.items()):
        listed = ", ".join(f"{file} ({count})" for file, count in sorted(files.items()))
        terminalreporter.line(f"{reason}: {counted(files.total(), 'test')}, in {listed}")
