"""`hotlap show`."""

import click

from hotlap.cli.output.summary import run_lines
from hotlap.cli.output.text import json_option, print_output
from hotlap.store.history import read_run
from hotlap.worker.state import open_state, resolve_run


@click.command()
@click.argument("run", default="last")
@json_option
def command(run: str, as_json: bool) -> None:
    """Show a run's jobs, steps, annotations and step summaries."""
    with open_state() as database:
        record = read_run(database, resolve_run(database, run))
    print_output(as_json, record, run_lines(record, database.home, every_step=True))
