"""`hotlap why`."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from hotlap.cli.output.diagnoses import cause_lines, change_lines, diagnose_with_settings
from hotlap.cli.output.text import dim, json_option, mark, print_output, script_lines
from hotlap.common.ansi import plain
from hotlap.config import load_settings
from hotlap.diagnosis.causes import Cause, find_cause
from hotlap.diagnosis.failed_jobs import Diagnosis
from hotlap.diagnosis.logs import read_log
from hotlap.source.working_tree import WorkingTree
from hotlap.store.history import read_run
from hotlap.store.records import RunRecord
from hotlap.worker.state import open_state, resolve_run


@click.command()
@click.argument("run", required=False)
@click.option("--log", type=click.Path(), metavar="FILE", help="Explain any log; - is the input.")
@json_option
def command(run: str | None, log: str | None, as_json: bool) -> None:
    """Name the cause of a run's failure, and what changed since it was green."""
    if log is None:
        with open_state() as database:
            record = read_run(database, resolve_run(database, run or "last"))
            diagnoses = diagnose_with_settings(database, record)
        document = {"run": record.id, "conclusion": record.conclusion, "jobs": diagnoses}
        print_output(as_json, document, _run_lines(record, diagnoses))
    elif run:
        raise click.UsageError("give a run or --log, not both")
    else:
        cause = _cause_in(log)
        print_output(as_json, {"cause": cause}, _log_lines(log, cause))


def _run_lines(run: RunRecord, diagnoses: list[Diagnosis]) -> Iterator[str]:
    verdict = ": ".join(filter(None, [run.conclusion or "in progress", run.reason]))
    yield plain(f"Run {run.id} of {run.workflow}: {verdict}")
    for one in diagnoses:
        place = [f'in "{one.step_name}"'] if one.step_name else []
        place += [f"line {one.cause.number:,}"] if one.cause.number else []
        yield f"\n{mark('failure')} {plain(one.job_name)}  {dim(plain(', '.join(place)))}"
        lines = (*script_lines(one.script), *cause_lines(one.cause), *change_lines(one.changes))
        yield from (f"  {line}" for line in lines)
    if not diagnoses:
        yield "No job has failed." if run.conclusion else "No job has failed so far."


def _log_lines(name: str, cause: Cause | None) -> list[str]:
    if cause is None:
        return [f"No line of {plain(name)} names a failure."]
    return [dim(plain(f"{name}:{cause.number}")), *cause_lines(cause)]


def _cause_in(name: str) -> Cause | None:
    patterns, path = load_settings(WorkingTree.find(Path()).root).causes, Path(name)
    if name != "-" and not path.is_fifo():
        return find_cause(lambda: read_log(path), patterns)
    # A pipe can be read only once.
    with tempfile.NamedTemporaryFile() as copy, click.open_file(name, "rb") as pipe:
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        return find_cause(lambda: read_log(Path(copy.name)), patterns)
