"""`hotlap bench run`."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click

from hotlap import __version__
from hotlap.bench.history.jobs import of_this_job
from hotlap.bench.history.records import record_sweep
from hotlap.bench.results import GRAPH_BREAKS, LATENCY, SKIPPED, CellResult
from hotlap.bench.run.cell_runner import log_file, open_cell_runner
from hotlap.bench.run.progress import SweepProgress, open_progress
from hotlap.bench.run.selection import check_references, select_tasks
from hotlap.bench.suite.schema import Task
from hotlap.cli.options import count_option
from hotlap.cli.output.text import dim, json_option, mark, print_output, tell
from hotlap.common.ansi import plain
from hotlap.common.errors import HotlapError
from hotlap.common.formatting import counted, duration


def _shard(_: click.Context, __: click.Parameter, text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter("give K/N with K from 1 to N, such as 2/4")
    return int(found[1]), int(found[2])


@click.command()
@click.argument("suite", type=Path, metavar="SUITE.toml")
@click.option(
    "--only",
    multiple=True,
    metavar="PATTERN",
    help="Run only these cells, such as t5-small or backend=inductor,mode=training. Repeatable.",
)
@click.option(
    "--shard",
    default="1/1",
    metavar="K/N",
    callback=_shard,
    help="Run only the K-th of N shards, from 1.",
)
@click.option(
    "-o",
    "--output",
    type=Path,
    default="bench-results",
    metavar="FOLDER",
    help="Write the results here (default bench-results).",
)
@click.option("--python", metavar="PATH", help="Use this Python or environment, not PATH's first.")
@count_option(
    "--processes", 1, 1000, default=1, help="Measure each performance cell in so many processes."
)
@click.option("--restart", is_flag=True, help="Do not resume an interrupted sweep.")
@click.option("--no-history", is_flag=True, help="Keep the results in the folder alone.")
@click.option("-l", "--list", "only_list", is_flag=True, help="Name the cells, and run nothing.")
@json_option
def command(
    suite: Path,
    only: tuple[str, ...],
    shard: tuple[int, int],
    output: Path,
    python: str | None,
    processes: int,
    restart: bool,
    no_history: bool,
    only_list: bool,
    as_json: bool,
) -> int:
    """Run a matrix of models, backends, dtypes, modes and devices."""
    choice = select_tasks(suite, only, shard, processes)
    if only_list:
        cells = [{"cell": task.cell, "skipped": task.skip or None} for task in choice.tasks]
        print_output(as_json, cells, map(_listed, choice.tasks))
        return 0
    check_references(choice.tasks, choice.matrix.places, choice.folder, python)
    with open_progress(output, choice, python, __version__) as journal:
        left = journal.begin(choice.tasks, not restart, _tell)
        with open_cell_runner(choice.folder, python, journal.logs, _tell) as bench:
            _work_through(left, bench.run, journal, as_json)
        journal.finish()
    if journal.results and not no_history:
        _tell(record_sweep(journal.sweep))
    print_output(as_json, journal.sweep, _summary(journal, output))
    if shard == (1, 1) and all(one.status == SKIPPED for one in journal.results):
        raise HotlapError("every cell was skipped, so nothing was measured")
    return int(any(map(_has_failed, journal.results)))


def _work_through(
    tasks: Sequence[Task],
    run: Callable[[Task], CellResult],
    journal: SweepProgress,
    to_stderr: bool,
) -> None:
    total = str(len(journal.results) + len(tasks))
    for task in tasks:
        count = dim(f"[{len(journal.results) + 1:{len(total)}}/{total}]")
        _show_running(f"{count} {mark(None)} {task.cell}")
        journal.add(result := of_this_job(run(task)))
        _show_running("")
        click.echo(f"{count} {_line(result)}", err=to_stderr)


def _listed(task: Task) -> str:
    return f"{task.cell}{dim(f'  skipped: {plain(task.skip)}') if task.skip else ''}"


def _tell(text: str) -> None:
    if text:
        _show_running("")
        tell(text)


def _show_running(line: str) -> None:
    if os.isatty(2):
        # Unwrapped, so that the next call can erase it.
        click.echo(f"\r\x1b[K\x1b[?7l{line}\x1b[?7h", nl=False, err=True)


def _has_failed(result: CellResult) -> bool:
    return not result.passed and result.status != SKIPPED


def _line(result: CellResult) -> str:
    sign = mark("failure" if _has_failed(result) else "success" if result.passed else "skipped")
    values = {name: found.value for name, found in result.metrics.items()}
    figures = [] if result.passed else [result.status]
    if latency := values.get(LATENCY):
        figures.append(f"{latency:.4g} ms" if latency < 1000 else f"{latency / 1000:.2f} s")
    if values.get("speedup", 1) != 1:
        figures.append(f"{values['speedup']:.2f}x")
    if values.get(GRAPH_BREAKS):
        figures.append(counted(int(values[GRAPH_BREAKS]), "graph break"))
    said = plain(": ".join(filter(None, [", ".join(figures), result.reason])))
    took = dim(f"({duration(result.seconds)})") if result.seconds else ""
    return "  ".join(filter(None, [f"{sign} {result.cell}", said, took]))


def _summary(journal: SweepProgress, output: Path) -> Iterator[str]:
    results = journal.results
    for result in filter(_has_failed, results):
        yield f"\n{_line(result)}\n  {dim(str(log_file(journal.logs, result.cell)))}"
    skips = Counter(one.reason for one in results if one.status == SKIPPED)
    yield ""
    for reason, count in skips.items():
        yield f"{mark('skipped')} {counted(count, 'cell')} skipped: {plain(reason)}"
    statuses = Counter(result.status for result in results)
    counts = ", ".join(f"{count} {plain(status)}" for status, count in statuses.most_common())
    yield f"{counts or 'This shard has no cells'}. The results are in {output}."
