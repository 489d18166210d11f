"""Brings JUnit files into history, from inside a job or outside."""

import glob
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from hotlap.checks.local_reports import add_ancestry, keep_under_cap, local_origin
from hotlap.common.errors import HotlapError, Position, Problems
from hotlap.common.job_dir import job_folder
from hotlap.store.reports import local_history
from hotlap.store.tests.records import OF_CONTENT
from hotlap.testing.history.client import past_results, save_report
from hotlap.testing.history.stored import record
from hotlap.testing.junit.reader import read_junit
from hotlap.testing.publish import show_on_run_page, with_marks
from hotlap.testing.quarantine import read_quarantine
from hotlap.testing.results import SuiteReport


def read_reports(
    patterns: Sequence[str], problems: Problems, leave_out: Path | None = None
) -> dict[str, SuiteReport]:
    """By file name. A file that cannot be read is a problem, and does not stop the others."""
    reports = {}
    for pattern in patterns:
        if not (files := _files(pattern, leave_out)):
            problems.error(Position(pattern), "no JUnit report is there; check the path")
        for file in files:
            with problems:
                reports[os.fsencode(file).decode(errors="replace")] = read_junit(file)
    return reports


def add_to_history(
    reports: Mapping[str, SuiteReport],
    configuration: str | None,
    env: Mapping[str, str],
    echo: Callable[[str], None],
    *,
    ref: str = "",
    sha: str = "",
) -> set[str]:
    """Gives the names of those that history did not have."""
    if job_folder(env) and (ref or sha):
        raise HotlapError("a job's results belong to its run; leave out --ref and --commit")
    marked = _with_marks(reports, configuration, env)
    # Hotlap's own reports were shown when their tests ran.
    if others := [one for one in marked.values() if one.id.startswith(OF_CONTENT)]:
        results = [result for report in others for result in report.results]
        show_on_run_page(replace(others[0], results=results), (), env, echo)
    if job_folder(env):
        for report in marked.values():
            if warning := save_report(report, env):
                raise HotlapError(warning)
        return set(marked)
    origin = local_origin(env, ref=ref, sha=sha)
    with local_history() as database:
        add_ancestry(database, origin)
        added = {name for name, report in marked.items() if record(database, origin, report)}
        keep_under_cap(database)
    return added


def _with_marks(
    reports: Mapping[str, SuiteReport], configuration: str | None, env: Mapping[str, str]
) -> dict[str, SuiteReport]:
    if configuration:
        reports = {name: replace(one, configuration=configuration) for name, one in reports.items()}
    known = {name: past_results(name, env) for name in {r.configuration for r in reports.values()}}
    quarantine = read_quarantine()
    return {
        name: with_marks(one, known[one.configuration], quarantine) for name, one in reports.items()
    }


def _files(pattern: str, leave_out: Path | None) -> list[Path]:
    """A pattern or a folder would also find the file that an earlier merge wrote."""
    if os.path.exists(pattern) and not os.path.isdir(pattern):
        return [Path(pattern)]
    found = [pattern] if os.path.isdir(pattern) else glob.glob(pattern, recursive=True)
    paths = map(Path, found)
    files = {
        file for one in paths for file in (one.rglob("*.[xX][mM][lL]") if one.is_dir() else [one])
    }
    return sorted(file for file in files if not leave_out or file.resolve() != leave_out.resolve())
