"""Shows a comparison of benchmarks, and writes its reports."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from hotlap.bench.compare.alignment import Pair
from hotlap.bench.compare.comparison import SweepComparison
from hotlap.bench.report import wording
from hotlap.bench.report.html import as_html
from hotlap.bench.report.markdown import as_markdown, without_errors
from hotlap.cli.output.text import dim, print_output, table, tell
from hotlap.common.ansi import plain
from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import ACTION_VARIABLE, leave_report

_COLOURS = {"good": "green", "doubt": "yellow", "bad": "red"}


def report_comparison(
    comparison: SweepComparison, pairs: Sequence[Pair], options: Mapping[str, Any]
) -> int:
    """By the command's `report_options`. Gives the exit status."""
    print_output(options["as_json"], comparison, _lines(comparison, options["everything"]))
    _warn(wording.unsettled_warning(comparison))
    if options["markdown"]:
        _write(options["markdown"], as_markdown(comparison, options["everything"]))
    if folder := os.environ.get(ACTION_VARIABLE):
        markdown = as_markdown(without_errors(comparison))
        tell(leave_report(Path(folder), "comparisons", json.dumps(markdown).encode()))
    if options["html"]:
        _write(options["html"], as_html(comparison, pairs))
    return 0 if comparison.passed else 1


def _lines(comparison: SweepComparison, everything: bool) -> Iterator[str]:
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
