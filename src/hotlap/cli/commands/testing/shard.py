"""`hotlap shard`."""

from pathlib import Path

import click

from hotlap.cli.options import count_option
from hotlap.cli.output.text import json_option, print_json, table
from hotlap.common.ansi import plain
from hotlap.common.formatting import duration
from hotlap.testing.history.durations import FILE, estimate, file_of, read_durations
from hotlap.testing.sharding import MAX_SHARDS, split


@click.command()
@click.option(
    "--durations",
    type=click.Path(path_type=Path),
    default=FILE,
    metavar="FILE",
    help=f"The tests and their times, as pytest-split keeps them (default {FILE}).",
)
@count_option("--shards", 1, MAX_SHARDS, required=True, help="How many.")
@json_option
def command(durations: Path, shards: int, as_json: bool) -> None:
    """Show how `hotlap test --shard` would split the tests of a durations file."""
    measured = read_durations(durations)
    plan = split(estimate(measured, measured), shards)
    if as_json:
        print_json({"shards": plan})
        return
    totals = [sum(map(measured.__getitem__, tests)) for tests in plan]
    rows = [
        (f"{number}/{shards}", len(tests), len(set(map(file_of, tests))), duration(total))
        for number, (tests, total) in enumerate(zip(plan, totals, strict=True), 1)
    ]
    click.echo(table(("Shard", "Tests", "Files", "Time"), rows))
    if share := sum(totals) / shards:
        click.echo(f"The slowest is {max(totals) / share - 1:.1%} over an equal share.")
        longest = max(measured, key=measured.__getitem__)
        if measured[longest] > share:
            time = duration(measured[longest])
            click.echo(f"More shards cannot help: {plain(longest)} alone takes {time}.")
