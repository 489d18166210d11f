"""The options that the commands which judge benchmarks share."""

import functools

import click

from hotlap.cli.options import count_option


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
