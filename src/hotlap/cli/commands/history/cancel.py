"""`hotlap cancel`."""

import click

from hotlap.common.errors import HotlapError
from hotlap.store.processes import request_cancellation
from hotlap.worker.state import open_state, resolve_run


@click.command()
@click.argument("run", default="last")
@click.option("--force", is_flag=True, help="Kill its jobs at once, as a second cancel does.")
def command(run: str, force: bool) -> None:
    """Cancel a run that another Hotlap process is running."""
    with open_state() as database:
        number = resolve_run(database, run)
        if not request_cancellation(database, number, times=2 if force else 1):
            raise HotlapError(f"run {number} has ended already; see `hotlap show {number}`")
    click.echo(f"Cancelling run {number}.")
