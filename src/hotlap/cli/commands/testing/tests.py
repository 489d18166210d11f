"""`hotlap tests`."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from hotlap.checks.annotations import printable
from hotlap.cli.output.text import json_option, mark, print_json, print_output, table
from hotlap.common.errors import HotlapError, Problems
from hotlap.common.formatting import counted, local_time
from hotlap.common.job_dir import job_folder
from hotlap.source.working_tree import WorkingTree
from hotlap.store.baselines import BASELINE
from hotlap.store.database import Database
from hotlap.store.reports import local_history
from hotlap.store.tests import queries
from hotlap.store.tests.queries import DAYS
from hotlap.testing.results import SuiteReport
from hotlap.testing.wording import counts_of, headline, tally

_NOTHING_YET = "Results come from `hotlap test` and `hotlap tests import`."

_paths_argument = click.argument("paths", metavar="PATH...", nargs=-1, required=True)
_config_option = click.option("--config", metavar="NAME", help="Only this configuration.")
_limit_option = click.option(
    "-n", "--limit", type=click.IntRange(1, 10**9), default=20, help="At most this many (20)."
)


@click.group()
def command() -> None:
    """Import and merge JUnit reports, and ask this repository's history of tests."""


@command.command("flaky")
@_config_option
@click.option(
    "--days", type=click.IntRange(1, 36500), default=DAYS, help=f"Look back this far ({DAYS})."
)
@_limit_option
@json_option
def _flaky(config: str | None, days: int, limit: int, as_json: bool) -> None:
    """List the tests that passed on a retry, or both failed and passed on one commit."""
    with _history() as (database, identity):
        found = queries.flaky_tests(database, identity, config, days=days, limit=limit)
    rows = [
        (f"{it.flakes} of {it.runs}", local_time(it.last), it.configuration, it.test, it.message)
        for it in found
    ]
    header = ("Flaked", "Last", "Configuration", "Test", "Message")
    _show(found, as_json, header, rows, f"No test was flaky in the last {days} days.")


@command.command("failing")
@click.option("--branch", metavar="NAME", help="This branch, and not the default one.")
@_config_option
@json_option
def _failing(branch: str | None, config: str | None, as_json: bool) -> None:
    """List the tests that are broken on a branch, and since which commit."""
    default = WorkingTree.find(Path()).default_branch
    name = (branch or default).removeprefix("refs/heads/")
    ref = name if name.startswith("refs/") else f"refs/heads/{name}"
    with _history() as (database, identity):
        found = queries.broken_tests(
            database, identity, BASELINE if name == default else ref, config
        )
    rows = [
        (it.since[:7] or "uncommitted", it.last_passed[:7], it.configuration, it.test, it.message)
        for it in found
    ]
    header = ("Since", "Last passed", "Configuration", "Test", "Message")
    _show(found, as_json, header, rows, f"No test is known to fail on {printable(name)}.")


@command.command("slow")
@_config_option
@_limit_option
@json_option
def _slow(config: str | None, limit: int, as_json: bool) -> None:
    """List the tests that take longest."""
    with _history() as (database, identity):
        found = queries.slow_tests(database, identity, config, limit=limit)
    rows = [(f"{one.duration:.2f}s", one.configuration, one.test) for one in found]
    _show(found, as_json, ("Takes", "Configuration", "Test"), rows, f"No tests. {_NOTHING_YET}")


@command.command("history")
@click.argument("test")
@_config_option
@_limit_option
@json_option
def _history_of(test: str, config: str | None, limit: int, as_json: bool) -> None:
    """List one test's results, the latest first. TEST is its id, or a part that only it has."""
    with _history() as (database, identity):
        name = _only(queries.tests_named(database, identity, test, limit=6), test)
        found = queries.history_of(database, identity, name, config, limit=limit)
    rows = [
        (
            local_time(one.time),
            one.outcome + (", quarantined" if one.quarantined else ""),
            f"{one.duration:.2f}s",
            one.configuration,
            f"{one.ref.removeprefix('refs/heads/')} {one.sha[:7]}",
            str(one.run or ""),
            one.message,
        )
        for one in found
    ]
    if not as_json:
        click.echo(printable(name))
    header = ("When", "Result", "Took", "Configuration", "Commit", "Run", "Message")
    _show(found, as_json, header, rows, "It has no results in that configuration.")


@contextmanager
def _history() -> Iterator[tuple[Database, str]]:
    if job_folder(os.environ):
        raise HotlapError("a job cannot read the history of tests; run this outside the workflow")
    with local_history() as database:
        yield database, WorkingTree.find(Path()).identity


def _only(names: Sequence[str], wanted: str) -> str:
    if not names:
        raise HotlapError(f'no test here has "{printable(wanted)}" in its id. {_NOTHING_YET}')
    if len(names) > 1:
        heading = f'several tests have "{printable(wanted)}" in their ids; give one:'
        more = ["..."] if len(names) > 5 else []
        raise HotlapError("\n  ".join([heading, *map(printable, names[:5]), *more]))
    return names[0]


def _show(
    found: object, as_json: bool, header: Sequence[str], rows: Sequence[Sequence[str]], empty: str
) -> None:
    forms = [(lambda text: headline(text, 60)) if n == "Message" else printable for n in header]
    cells = ([form(cell) for form, cell in zip(forms, row, strict=True)] for row in rows)
    print_output(as_json, found, table(header, cells) if rows else empty)


@command.command("import")
@_paths_argument
@click.option("--config", metavar="NAME", help="The configuration that they ran in.")
@click.option("--ref", default="", metavar="REF", help="Their branch, if not the one checked out.")
@click.option("--commit", default="", metavar="SHA", help="Their commit, likewise.")
@json_option
def _import(
    paths: tuple[str, ...], config: str | None, ref: str, commit: str, as_json: bool
) -> None:
    """Add JUnit reports to history. A PATH is a file, a folder or a pattern."""
    from hotlap.testing.importer import add_to_history, read_reports

    problems = Problems()
    reports = read_reports(paths, problems)
    echo = functools.partial(click.echo, err=as_json)
    added = add_to_history(reports, config, os.environ, echo, ref=ref, sha=commit)
    if as_json:
        files = [
            {"path": name, "added": name in added} | _counts(one) for name, one in reports.items()
        ]
        whole = SuiteReport([result for one in reports.values() for result in one.results])
        print_json(_counts(whole) | {"files": files, "problems": list(map(str, problems.found))})
    else:
        for name, report in reports.items():
            known = "" if name in added else " (history has it already)"
            click.echo(f"{printable(name)}: {tally(report.results)}{known}")
    problems.raise_errors()


@command.command("merge")
@_paths_argument
@click.option(
    "-o", "--junitxml", type=Path, metavar="FILE", help="Write the joined report to this file."
)
@click.option(
    "--quarantine",
    "listed",
    type=Path,
    metavar="FILE",
    help="Mute the tests listed here (default the nearest .hotlap-quarantine).",
)
@json_option
def _merge(
    paths: tuple[str, ...], junitxml: Path | None, listed: Path | None, as_json: bool
) -> int:
    """Join the reports of shards. Exit with 1 unless every test ran once and none failed."""
    from hotlap.testing.importer import read_reports
    from hotlap.testing.junit.merge import merge
    from hotlap.testing.junit.writer import write_junit
    from hotlap.testing.publish import closing_lines, show_on_run_page
    from hotlap.testing.quarantine import read_quarantine

    unreadable = Problems()
    reports = read_reports(paths, unreadable, leave_out=junitxml)
    unreadable.raise_errors()
    quarantine = read_quarantine(listed)
    merged = merge(reports, quarantine)
    tests = [*(one.id for one in merged.report.results), *merged.report.left_out]
    for warning in quarantine.warnings(quarantine.unmatched(tests)):
        click.echo(f"hotlap: {printable(warning)}", err=True)
    if junitxml:
        write_junit(merged.report_with_problems, junitxml)
    echo = functools.partial(click.echo, err=as_json)
    show_on_run_page(merged.report, (), os.environ, echo, merged.problems)
    if as_json:
        found = {"fault": merged.report.fault, "proven": merged.proven, "problems": merged.problems}
        print_json(_counts(merged.report) | found | {"left_out": merged.report.left_out})
    else:
        *failures, total = closing_lines(merged.report, quarantine=quarantine)
        click.echo("\n".join([*failures, f"{counted(len(reports), 'report')}: {total}"]))
        for problem in merged.problems:
            click.echo(f"{mark('failure')} {printable(problem)}")
        if merged.proven:
            rest = ", or is named as left out" if merged.report.left_out else ""
            click.echo(f"{mark('success')} Every test ran exactly once{rest}.")
        elif not merged.problems:
            click.echo("No test ran twice. These are not shards, so a missing one would not show.")
    return 1 if merged.problems or merged.report.fails else 0


def _counts(report: SuiteReport) -> dict[str, object]:
    return {"tests": len(report.results), **counts_of(report.results)}
