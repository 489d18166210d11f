"""`hotlap bench changes`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from hotlap.bench.suite.matrix import select
from hotlap.cli.commands.testing.bench.options import only_option, percent_option
from hotlap.cli.output.text import dim, json_option, print_output, table
from hotlap.common.errors import HotlapError
from hotlap.common.formatting import counted


@click.command()
@click.argument("file", required=False, type=Path)
@click.option("--branch", metavar="NAME", help="Look at this branch, not the default one.")
@only_option
@percent_option("--threshold", default="0", help="Leave out smaller steps.")
@json_option
def command(
    file: Path | None, branch: str | None, only: Sequence[str], threshold: float, as_json: bool
) -> None:
    """Find the steps in history.

    With a FILE, in the series of that JSON: {"name": [values]}.
    """
    if file and (branch or only):
        raise click.UsageError("--branch and --only choose from history, not from a file")
    if file:
        _in_file(file, threshold, as_json)
    else:
        _in_history(branch, only, threshold, as_json)


def _in_file(file: Path, threshold: float, as_json: bool) -> None:
    from hotlap.bench.history.changes import read_series, steps_in
    from hotlap.bench.report.wording import percent, value

    found = {name: steps_in(values, threshold) for name, values in read_series(file).items()}
    rows = [
        (name, step.index, value(step.before), value(step.after), percent(step.change))
        for name, steps in found.items()
        for step in steps
    ]
    lines = _lines(("Series", "Index", "Before", "After", "Change"), rows, f"{len(found)} series")
    print_output(as_json, {name: [s.index for s in steps] for name, steps in found.items()}, lines)


def _in_history(branch: str | None, only: Sequence[str], threshold: float, as_json: bool) -> None:
    from hotlap.bench.history.changes import changes_in
    from hotlap.bench.history.lookup import branch_history
    from hotlap.bench.report.wording import percent, value

    if not (history := branch_history(branch)):
        name = f'the branch "{branch}"' if branch else "the default branch"
        raise HotlapError(f"{name} has no benchmark history; `hotlap bench run` records some")
    cells = set(select((series.cell for series, _ in history), only))
    history = [(series, points) for series, points in history if series.cell in cells]
    changes = [one for series, points in history for one in changes_in(series, points, threshold)]
    changes.sort(key=lambda one: -one.first_after.time)
    is_mixed = len({series.hardware for series, _ in history}) > 1
    rows = [
        (
            f"{one.last_before.commit[:10] or '?'}..{one.first_after.commit[:10] or '?'}",
            one.verdict,
            str(one.series.cell)
            + (f" on {one.series.hardware or 'unknown hardware'}" if is_mixed else ""),
            one.series.metric,
            *(value(level, one.series.unit) for level in (one.step.before, one.step.after)),
            percent(one.step.change),
        )
        for one in changes
    ]
    longest = max((len(points) for _, points in history), default=0)
    scope = f"{len(history)} series of up to {counted(longest, 'commit')}"
    header = ("Commits", "Verdict", "Cell", "Metric", "Before", "After", "Change")
    print_output(as_json, changes, _lines(header, rows, scope))


def _lines(header: Sequence[str], rows: Sequence[Sequence[object]], scope: str) -> Iterator[str]:
    if rows:
        yield table(header, rows)
    yield dim(f"{counted(len(rows), 'step')} in {scope}.")
