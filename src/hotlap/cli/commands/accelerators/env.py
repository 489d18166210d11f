"""`hotlap env`."""

import os
from collections.abc import Iterator

import click

from hotlap.checks.environment.files import add_to_job_report
from hotlap.checks.environment.inspection import EVERYTHING, Inspection
from hotlap.checks.environment.report import Component, EnvironmentDiff, EnvironmentReport, compare
from hotlap.cli.output.text import dim, json_option, mark, print_output, table, tell
from hotlap.common.ansi import plain

_MARKS = {"ok": mark("success"), "missing": mark("skipped"), "broken": mark("failure")}


def _seconds(_: click.Context, __: click.Parameter, seconds: float) -> float:
    if not 0 < seconds <= 86400:
        raise click.BadParameter("give a number of seconds above 0, and at most 86400")
    return seconds


python_option = click.option(
    "--python", metavar="PATH", help="Look in this Python or environment, not the first on PATH."
)
timeout_option = click.option(
    "--timeout",
    default=120.0,
    metavar="SECONDS",
    callback=_seconds,
    help="Give up on a probe after this long (default 120).",
)


@click.command()
@click.option("--diff", metavar="FILE|RUN", help="Show what differs from a saved report or a run.")
@click.option("-j", "--job", metavar="JOB", help="With --diff RUN: compare with this job only.")
@python_option
@timeout_option
@json_option
def command(
    diff: str | None, job: str | None, python: str | None, timeout: float, as_json: bool
) -> None:
    """Report devices, drivers, compilers and ML frameworks, and what does not fit together."""
    earlier = []
    if diff is not None:
        from hotlap.local.environment_reports import earlier_reports

        earlier = earlier_reports(diff, job, os.environ)
    elif job:
        raise click.UsageError("--job needs --diff RUN")
    inspection = Inspection(python, os.environ, timeout)
    inspection.probe(EVERYTHING)
    report = inspection.report()
    tell(add_to_job_report(report, os.environ))
    comparisons = [compare(name, before, report) for name, before in earlier]
    document = {"comparisons": comparisons} if comparisons else report
    print_output(as_json, document, _lines(report, comparisons))


def _lines(report: EnvironmentReport, comparisons: list[EnvironmentDiff]) -> Iterator[str]:
    yield from _comparison_lines(comparisons) if comparisons else _component_lines(report)
    for warning in report.warnings:
        yield f"\n{click.style('Warning:', fg='yellow')} {plain(warning)}"


def _component_lines(report: EnvironmentReport) -> Iterator[str]:
    name_width = max(map(len, report.components))
    state_width = max(len(_state(finding)) for finding in report.components.values())
    for name, finding in report.components.items():
        facts = ", ".join(f"{fact}: {value}" for fact, value in finding.facts.items())
        line = plain(f"{name:{name_width}}  {_state(finding):{state_width}}  {facts}").rstrip()
        yield f"{_MARKS[finding.status]} {dim(line) if finding.status == 'missing' else line}"
        if finding.remark:
            yield f"  {'':{name_width}}  {plain(finding.remark)}"


def _state(finding: Component) -> str:
    words = {"ok": "", "missing": "not found", "broken": "broken"}
    return f"{finding.version} {words[finding.status]}".strip()


def _comparison_lines(comparisons: list[EnvironmentDiff]) -> Iterator[str]:
    for index, one in enumerate(comparisons):
        heading = "Differs from {}:" if one.differences else "Nothing differs from {}."
        yield ("\n" if index else "") + heading.format(plain(one.against))
        if rows := [(row.name, row.before or "-", row.now or "-") for row in one.differences]:
            yield table(("", "Then", "Now"), rows)
        if one.not_compared:
            yield dim(f"That report does not cover: {', '.join(one.not_compared)}.")
