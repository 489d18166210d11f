"""`hotlap why`."""

import shutil
import tempfile
from pathlib import Path

import click

from hotlap.cli.options import json_option
from hotlap.cli.output.diagnoses import cause_lines, change_lines, diagnose_with_settings
from hotlap.cli.output.text import dim, mark, print_json
from hotlap.common.ansi import plain
from hotlap.config import load_settings
from hotlap.diagnosis.causes import Cause, find_cause
from hotlap.diagnosis.failed_jobs import Diagnosis
from hotlap.diagnosis.logs import read_log
from hotlap.source.working_tree import WorkingTree
from hotlap.store.history import read_run
from hotlap.worker.state import open_state, resolve_run


@click.command()
@click.argument("run", required=False)
@click.option("--log", type=click.Path(), metavar="FILE", help="Explain any log; - is the input.")
@json_option
def command(run: str | None, log: str | None, as_json: bool) -> None:
    """Name the cause of a run's failure, and what changed since it was green."""
    if log is None:
        _explain_run(run or "last", as_json)
    elif run:
        raise click.UsageError("give a run or --log, not both")
    else:
        _explain_log(log, as_json)


def _explain_run(name: str, as_json: bool) -> None:
    with open_state() as database:
        run = read_run(database, resolve_run(database, name))
        diagnoses = diagnose_with_settings(database, run)
    if as_json:
        print_json({"run": run.id, "conclusion": run.conclusion, "jobs": diagnoses})
        return
    verdict = ": ".join(filter(None, [run.conclusion or "in progress", run.reason]))
    click.echo(plain(f"Run {run.id} of {run.workflow}: {verdict}"))
    for diagnosis in diagnoses:
        _print_diagnosis(diagnosis)
    if not diagnoses:
        click.echo("No job has failed." if run.conclusion else "No job has failed so far.")


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    number = diagnosis.cause.number
    place = [f'in "{diagnosis.step_name}"'] if diagnosis.step_name else []
    place += [f"line {number:,}"] if number else []
    click.echo(f"\n{mark('failure')} {plain(diagnosis.job_name)}  {dim(plain(', '.join(place)))}")
    for line in (*cause_lines(diagnosis.cause), *change_lines(diagnosis.changes)):
        click.echo(f"  {line}")


def _explain_log(name: str, as_json: bool) -> None:
    cause = _cause_in(name)
    if as_json:
        print_json({"cause": cause})
    elif cause is None:
        click.echo(f"No line of {plain(name)} names a failure.")
    else:
        click.echo("\n".join([dim(plain(f"{name}:{cause.number}")), *cause_lines(cause)]))


def _cause_in(name: str) -> Cause | None:
    patterns, path = load_settings(WorkingTree.find(Path()).root).causes, Path(name)
    if name != "-" and not path.is_fifo():
        return find_cause(lambda: read_log(path), patterns)
    # A pipe can be read only once.
    with tempfile.NamedTemporaryFile() as copy, click.open_file(name, "rb") as pipe:
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        return find_cause(lambda: read_log(Path(copy.name)), patterns)
