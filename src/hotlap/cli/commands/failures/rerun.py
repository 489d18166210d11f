"""`hotlap rerun`."""

import click

from hotlap.cli.commands.workflows.run import report
from hotlap.cli.options import pause_option, secret_option, verbose_option
from hotlap.cli.output.progress import on_screen
from hotlap.cli.output.text import json_option
from hotlap.local.driver.session import Extent
from hotlap.local.rerun import rerun


@click.command()
@click.argument("run", default="last")
@click.option("--failed", is_flag=True, help="Repeat only the failed jobs, and those after them.")
@click.option("--from-step", is_flag=True, help="Resume at the failed steps, with your edits.")
@secret_option
@pause_option
@verbose_option
@json_option
def command(
    run: str,
    failed: bool,
    from_step: bool,
    secrets: dict[str, str],
    pauses: bool,
    verbose: bool,
    as_json: bool,
) -> int:
    """Repeat a run, with the source, event, inputs and options that it had.

    RUN is a number (default last).
    """
    extent: Extent = "from-step" if from_step else "failed" if failed else "all"
    with on_screen(as_json=as_json, verbose=verbose, pauses=pauses) as user:
        result = rerun(run, extent, secrets, user)
    return report(result, as_json=as_json)
