"""`hotlap runs`."""

import click

from hotlap.cli.output.text import json_option, print_output, table
from hotlap.common.formatting import local_time, time_between
from hotlap.source.change import short_name
from hotlap.store.history import list_runs
from hotlap.worker.state import current_identity, open_state


@click.command()
@click.option(
    "-n", "--limit", type=click.IntRange(1, 10**9), help="At most this many. [default: 20]"
)
@click.option("--here", is_flag=True, help="Only the runs of this repository.")
@json_option
def command(limit: int | None, here: bool, as_json: bool) -> None:
    """List runs, the newest first. With --json, all are listed unless there is a limit."""
    with open_state() as database:
        most = limit or (10**9 if as_json else 20)
        runs = list_runs(database, most, current_identity() if here else None)
    header = ("Run", "Result", "Workflow", "Event", "Repository", "Started", "Took")
    rows = (
        (
            run.id,
            (run.conclusion or "in progress") + (", partial" if run.partial else ""),
            run.workflow,
            f"{run.event} on {short_name(run.ref)}",
            run.repository,
            local_time(run.started),
            time_between(run.started, run.finished),
        )
        for run in runs
    )
    empty = "There are no runs yet. Start one with `hotlap run`."
    print_output(as_json, runs, table(header, rows) if runs else empty)
