"""`hotlap bench import`."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from hotlap.bench.formats.reader import read_path
from hotlap.bench.formats.sweep_folder import OWN_FILE, save_sweep
from hotlap.bench.history.jobs import of_this_job
from hotlap.bench.history.records import merge_imported, record_sweep
from hotlap.bench.results import Sweep
from hotlap.cli.output.text import json_option, print_json, tell
from hotlap.common.ansi import plain
from hotlap.common.errors import HotlapError
from hotlap.common.formatting import counted


@click.command()
@click.argument("paths", nargs=-1, required=True, type=Path, metavar="FILE|FOLDER...")
@click.option("--commit", metavar="REVISION", help="What was measured, unless it is HEAD.")
@click.option("--branch", metavar="NAME", help="Its branch, unless it is the current one.")
@click.option("--hardware", metavar="NAME", help="What it ran on, where the files do not say.")
@click.option("-o", "--output", type=Path, metavar="FOLDER", help="Also save them as a sweep.")
@click.option("--no-history", is_flag=True, help="Do not add them to history.")
@json_option
def command(
    paths: Sequence[Path],
    commit: str | None,
    branch: str | None,
    hardware: str | None,
    output: Path | None,
    no_history: bool,
    as_json: bool,
) -> None:
    """Add other tools' results to history.

    It reads PyTorch's CSV and JSON v3, pytest-benchmark, Google Benchmark, asv, Criterion,
    github-action-benchmark's JSON, and the serving results of vLLM and SGLang.
    """
    read = [sweep for path in paths for sweep in read_path(path, tell) if sweep.results]
    if not read:
        raise HotlapError(f"there are no results in {', '.join(map(str, paths))}")
    if output and os.path.exists(output / OWN_FILE):
        raise HotlapError(f"{output} holds a sweep already; choose another folder")
    for group in [read] if commit or output or as_json else _by_commit(read):
        sweep = merge_imported(group, commit, branch)
        results = (replace(one, hardware=one.hardware or hardware or "") for one in sweep.results)
        sweep = replace(sweep, results=tuple(map(of_this_job, results)))
        if output:
            save_sweep(sweep, output)
        if not no_history and (trouble := record_sweep(sweep)):
            raise HotlapError(trouble)
        if as_json:
            print_json(sweep)
        else:
            _summarize(sweep, "Read" if no_history else "Imported")


def _by_commit(sweeps: list[Sweep]) -> list[list[Sweep]]:
    """A whole history, such as asv's, can be divided only if each file states its commit."""
    groups = defaultdict(list)
    for sweep in sweeps:
        groups[sweep.commit].append(sweep)
    return [sweeps] if "" in groups else list(groups.values())


def _summarize(sweep: Sweep, verb: str) -> None:
    statuses = Counter(one.status for one in sweep.results)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    place = f"{sweep.commit[:10]} on {sweep.ref.removeprefix('refs/heads/')}"
    origin = f" for {place}" if sweep.commit and verb == "Imported" else ""
    click.echo(plain(f"{verb} {counted(len(sweep.results), 'result')}{origin}: {counts}."))
    if sweep.dirty and verb == "Imported":
        tell("there are uncommitted changes, so no branch has these results; see --commit")
