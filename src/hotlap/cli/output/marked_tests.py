"""The part of a run's summary that says which of its failed tests are new."""

import itertools
from contextlib import closing
from pathlib import Path

import click

from hotlap.checks.annotations import printable
from hotlap.cli.output.text import dim
from hotlap.common.ansi import plain
from hotlap.store.database import Database
from hotlap.store.records import RunRecord
from hotlap.store.reports import has_reports

_MAX_A_JOB = 20


def print_marked_tests(home: Path, run: RunRecord) -> None:
    with closing(Database(home)) as database:
        if not has_reports(database, run.id):
            return
        from hotlap.store.tests.queries import failures_of_run
        from hotlap.testing.wording import describe_marks

        failures = failures_of_run(database, run.id)
    names = {job.number: job.name for job in run.jobs}
    for job, group in itertools.groupby(failures, lambda failure: failure.job):
        listed = list(group)
        click.echo(f"  Tests that failed in {plain(names[job])}:")
        for one in listed[:_MAX_A_JOB]:
            counts = one.outcome != "flaky" and not one.quarantined
            sign = click.style("✗", fg="red") if counts else click.style("!", fg="yellow")
            marks = describe_marks(one.outcome, one.mark, one.quarantined)
            click.echo(
                f"    {sign} {printable(one.test)}  {click.style(marks, bold=marks == 'new')}"
            )
        if len(listed) > _MAX_A_JOB:
            click.echo(dim(f"    and {len(listed) - _MAX_A_JOB} more"))
