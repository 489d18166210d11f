"""`hotlap show`."""

import click

from hotlap.cli.options import json_option
from hotlap.cli.output.summary import print_run
from hotlap.cli.output.text import print_json
from hotlap.store.history import read_run
from hotlap.worker.state import open_state, resolve_run


@click.command()
@click.argument("run", default="last")
@json_option
def command(run: str, as_json: bool) -> None:
    """Show a run's jobs, steps, annotations and step summaries."""
    with open_state() as database:
        record = read_run(database, resolve_run(database, run))
    if as_json:
        print_json(record)
    else:
        print_run(record, database.home, every_step=True)
