"""`hotlap gc`."""

from pathlib import Path

import click

from hotlap.cli.options import size_option
from hotlap.cli.output.text import json_option, print_output
from hotlap.common.formatting import counted, size
from hotlap.config import load_settings
from hotlap.sandbox.folder import clear_abandoned
from hotlap.source.working_tree import WorkingTree
from hotlap.worker.state import open_state, tidy


@click.command()
@size_option("--max-size", help="Keep this much, such as 5GiB.")
@click.option("--all", "everything", is_flag=True, help="Remove every finished run and cache.")
@json_option
def command(max_size: int | None, everything: bool, as_json: bool) -> None:
    """Bring the state folder under its size cap, dropping what was used longest ago."""
    if max_size is None:
        max_size = load_settings(WorkingTree.find(Path()).root).max_state_size
    with open_state() as database:
        clear_abandoned(database.home)
        done = tidy(database, 0 if everything else max_size)
    removed = f"{counted(done.runs, 'run')} and {counted(done.caches + done.folders, 'cache')}"
    if done.saved_jobs:
        removed += f", and the folders of {counted(done.saved_jobs, 'failed job')}"
    text = f"Removed {removed}, {size(done.freed_bytes)}. {size(done.kept_bytes)} is kept."
    print_output(as_json, done, text)
