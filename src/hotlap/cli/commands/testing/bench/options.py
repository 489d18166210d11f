"""The options that the commands which judge benchmarks share."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from hotlap.bench.results import Better
from hotlap.cli.options import count_option
from hotlap.cli.output.text import json_option


def _read_percent(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    """Without its sign, 0.05 could be either 5% or a twentieth of 1%."""
    if text is None:
        return None
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 1e6:
        raise click.BadParameter("give a percentage, such as 5%")
    if 0 < number < 1 and "%" not in text:
        raise click.BadParameter(f"write {number:g}% or {number * 100:g}%, whichever you mean")
    return number / 100


def _gates(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, Better | None]:
    ways: dict[str, Better] = {"lower": "lower", "higher": "higher", "no": "neither"}
    parts = [(text, *text.rpartition("=")) for text in texts]
    return {name if way in ways else text: ways.get(way) for text, name, _, way in parts}


percent_option = functools.partial(click.option, metavar="PERCENT", callback=_read_percent)
threshold_option = percent_option(
    "--threshold", default="5%", help="The slowdown that fails (default 5%)."
)
only_option = click.option(
    "--only", multiple=True, metavar="PATTERN", help="Only these cells, as in `bench run`."
)
rounds_option = count_option(
    "--rounds",
    3,
    1000,
    default=12,
    help="The most processes that a cell gets on each side (default 12).",
)
python_option = click.option(
    "--python", metavar="PATH", help="Run cells in this Python or environment."
)
build_option = click.option(
    "--build", metavar="COMMAND", help="Run this shell command in each checkout before its cells."
)
gate_option = click.option(
    "--gate",
    multiple=True,
    metavar="METRIC[=lower|higher|no]",
    callback=_gates,
    help="Gate this metric too, or with =no do not.",
)
strict_option = click.option(
    "--strict", is_flag=True, help="Also fail if a slowdown cannot be ruled out."
)


def report_options(command: Callable[..., int]) -> Callable[..., int]:
    options = [
        click.option(
            "--markdown", type=Path, metavar="FILE", help="Write a summary, or add to the step's."
        ),
        click.option("--html", type=Path, metavar="FILE", help="Write a report with plots."),
        click.option("--all", "everything", is_flag=True, help="List what has not changed, too."),
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command
