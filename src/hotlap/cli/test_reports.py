"""`hotlap tests import` and `hotlap tests merge`."""

import functools
import os
from pathlib import Path

import click

from hotlap.checks.annotations import printable
from hotlap.cli.text import json_option, mark, print_json
from hotlap.common.errors import Problems
from hotlap.common.formatting import counted
from hotlap.testing.results import Report
from hotlap.testing.wording import counts_of, tally

_paths_argument = click.argument("paths", metavar="PATH...", nargs=-1, required=True)


@click.command("import")
@_paths_argument
@click.option("--config", metavar="NAME", help="The configuration that they ran in.")
@click.option("--ref", default="", metavar="REF", help="Their branch, if not the one checked out.")
@click.option("--commit", default="", metavar="SHA", help="Their commit, likewise.")
@json_option
def import_reports(
    paths: tuple[str, ...], config: str | None, ref: str, commit: str, as_json: bool
) -> None:
    """Add JUnit reports to history. A PATH is a file, a folder or a pattern."""
    from hotlap.testing.importing import add_to_history, read_reports

    problems = Problems()
    reports = read_reports(paths, problems)
    echo = functools.partial(click.echo, err=as_json)
    added = add_to_history(reports, config, os.environ, echo, ref=ref, sha=commit)
    if as_json:
        files = [
            {"path": name, "added": name in added} | _counts(one) for name, one in reports.items()
        ]
        whole = Report([result for one in reports.values() for result in one.results])
        print_json(_counts(whole) | {"files": files, "problems": list(map(str, problems.found))})
    else:
        for name, report in reports.items():
            known = " (history has it already)" * (name not in added)
            click.echo(f"{printable(name)}: {tally(report.results)}{known}")
    problems.raise_errors()


@click.command("merge")
@_paths_argument
@click.option(
    "-o", "--junitxml", type=Path, metavar="FILE", help="Write the joined report to this file."
)
@json_option
def merge_reports(paths: tuple[str, ...], junitxml: Path | None, as_json: bool) -> int:
    """Join the reports of shards. Exit with 1 unless every test ran once and none failed."""
    from hotlap.testing.importing import read_reports
    from hotlap.testing.junit_writer import write_junit
    from hotlap.testing.merging import merge
    from hotlap.testing.publish import closing_lines

    unreadable = Problems()
    reports = read_reports(paths, unreadable, leave_out=junitxml)
    unreadable.raise_errors()
    merged = merge(reports)
    if junitxml:
        write_junit(merged.report, junitxml)
    if as_json:
        found = {"fault": merged.report.fault, "proven": merged.proven, "problems": merged.problems}
        print_json(_counts(merged.report) | found)
    else:
        *failures, total = closing_lines(merged.report)
        click.echo("\n".join([*failures, f"{counted(len(reports), 'report')}: {total}"]))
        for problem in merged.problems:
            click.echo(f"{mark('failure')} {printable(problem)}")
        if merged.proven:
            click.echo(f"{mark('success')} Every test ran exactly once.")
        elif not merged.problems:
            click.echo("No test ran twice. These are not shards, so a missing one would not show.")
    return 1 if merged.problems or merged.report.fails else 0


def _counts(report: Report) -> dict[str, object]:
    return {"tests": len(report.results), **counts_of(report.results)}
