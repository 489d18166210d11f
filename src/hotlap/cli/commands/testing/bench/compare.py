"""`hotlap bench compare`."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hotlap.bench.compare.alignment import SETTINGS
from hotlap.bench.results import Better
from hotlap.cli.commands.testing.bench import options as shared
from hotlap.cli.output.text import dim, json_option, print_output, table, tell
from hotlap.common.ansi import plain
from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import ACTION_VARIABLE, leave_report

if TYPE_CHECKING:
    from hotlap.bench.compare.comparison import SweepComparison

_COLOURS = {"good": "green", "doubt": "yellow", "bad": "red"}


def _gates(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, Better | None]:
    ways: dict[str, Better] = {"lower": "lower", "higher": "higher", "no": "neither"}
    parts = [(text, *text.rpartition("=")) for text in texts]
    return {name if way in ways else text: ways.get(way) for text, name, _, way in parts}


@click.command()
@click.argument("base")
@click.argument("new")
@shared.threshold_option
@shared.only_option
@click.option(
    "--gate",
    multiple=True,
    metavar="METRIC[=lower|higher|no]",
    callback=_gates,
    help="Gate this metric too, or with =no do not.",
)
@shared.percent_option("--noise", help="The usual scatter between processes, if you know it.")
@click.option(
    "--ignore", multiple=True, type=click.Choice(SETTINGS), help="Pair cells despite this setting."
)
@click.option(
    "--ignore-setting",
    multiple=True,
    metavar="NAME",
    help="Likewise, for a setting that only the files state.",
)
@click.option("--any-hardware", is_flag=True, help="Compare timings from different hardware.")
@click.option("--base-optional", is_flag=True, help="If BASE has no results yet, judge NEW alone.")
@click.option("--strict", is_flag=True, help="Also fail if a slowdown cannot be ruled out.")
@click.option("--confirm", is_flag=True, help="Measure suspects again, BASE and NEW in turns.")
@click.option("--keep-base", is_flag=True, help="With --confirm: measure only NEW again.")
@shared.rounds_option
@shared.python_option
@shared.build_option
@click.option(
    "--markdown", type=Path, metavar="FILE", help="Write a summary, or add to the step's."
)
@click.option("--html", type=Path, metavar="FILE", help="Write a report with plots.")
@click.option("--all", "everything", is_flag=True, help="List what has not changed, too.")
@json_option
def command(base: str, new: str, everything: bool, as_json: bool, **options: Any) -> int:
    """Exit with 1 if NEW is slower or less right than BASE.

    Each is a file, a folder, a run, a branch or a commit.
    """
    from hotlap.bench.compare.gate import CompareRequest, compare
    from hotlap.bench.compare.metrics import GateRules
    from hotlap.bench.compare.remeasure import RemeasureOptions
    from hotlap.bench.report.html import as_html
    from hotlap.bench.report.markdown import as_markdown, without_errors
    from hotlap.bench.report.wording import unsettled_warning

    gates = {"noise": options["noise"], "gated": options["gate"], "strict": options["strict"]}
    rules = GateRules(options["threshold"], **gates)
    remeasure = RemeasureOptions(
        *(options[name] for name in ("rounds", "python", "build", "keep_base"))
    )
    if not options["confirm"] and (remeasure.keep_base or remeasure.build or remeasure.python):
        raise click.UsageError("--keep-base, --build and --python need --confirm")
    choice = (
        options["only"],
        (*options["ignore"], *options["ignore_setting"]),
        options["any_hardware"],
        options["base_optional"],
    )
    request = CompareRequest(
        base, new, rules, *choice, remeasure=remeasure if options["confirm"] else None
    )
    comparison, pairs = compare(request, tell)
    print_output(as_json, comparison, _lines(comparison, everything))
    _warn(unsettled_warning(comparison))
    if options["markdown"]:
        _write(options["markdown"], as_markdown(comparison, everything))
    if folder := os.environ.get(ACTION_VARIABLE):
        markdown = as_markdown(without_errors(comparison))
        tell(leave_report(Path(folder), "comparisons", json.dumps(markdown).encode()))
    if options["html"]:
        _write(options["html"], as_html(comparison, pairs))
    return 0 if comparison.passed else 1


def _lines(comparison: "SweepComparison", everything: bool) -> Iterator[str]:
    from hotlap.bench.report import wording

    same = wording.shared_settings(comparison.findings)
    yield f"{dim('Base')}   {plain(wording.side_text(comparison.base))}"
    yield f"{dim('New')}    {plain(wording.side_text(comparison.new))}"
    if same:
        yield f"{dim('Cells')}  {plain('/'.join(same.values()))}"
    shown = wording.worth_showing(comparison.findings, everything)
    for header, rows in (
        (wording.FINDING_COLUMNS, [wording.finding_row(one, same) for one in shown]),
        (wording.MEAN_COLUMNS, [wording.mean_row(one) for one in comparison.geometric_means]),
    ):
        if rows:
            yield ""
            yield table(*wording.without_empty_columns(header, rows))
    yield ""
    for note in comparison.notes:
        yield dim(plain(note))
    outcome, scope = wording.headline(comparison)
    yield click.style(f"{outcome} ({scope})", fg=_COLOURS[wording.tone_of(comparison)], bold=True)


def _warn(text: str) -> None:
    """Nobody reads the log of a job that passed, so there it is an annotation."""
    if text and os.environ.get("GITHUB_ACTIONS") == "true":
        click.echo(f"::warning::{' '.join(plain(text).split()).replace('%', '%25')}", err=True)
    else:
        tell(text)


def _write(file: Path, text: str) -> None:
    """In place, since the file may be a job's summary that is mounted from outside."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    appends = summary and os.path.realpath(summary) == os.path.realpath(file)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a" if appends else "w", encoding="utf-8", errors="replace") as output:
            output.write(f"\n{text}" if appends and output.tell() else text)
    except OSError as error:
        raise HotlapError(f"cannot write {file}: {error.strerror}; choose another place") from None
