"""The commands on stored runs: `runs`, `show`, `logs`, `artifacts`, `cancel` and `gc`."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import click

from hotlap.cli.options import size_option
from hotlap.cli.output.summary import run_lines
from hotlap.cli.output.text import json_option, prefixed, print_json, print_output, readable, table
from hotlap.common.ansi import plain
from hotlap.common.errors import HotlapError, suggest
from hotlap.common.formatting import counted, local_time, size, time_between
from hotlap.config import load_settings, state_home
from hotlap.events import Artifact
from hotlap.sandbox.folder import clear_abandoned
from hotlap.sandbox.inside.tasks.artifact_archives import unpack
from hotlap.source.change import short_name
from hotlap.source.working_tree import WorkingTree
from hotlap.store.files.artifacts import artifact_file, check_artifact, list_artifacts
from hotlap.store.files.logs import JobLog, is_log_damaged
from hotlap.store.files.objects import delete_unused
from hotlap.store.history import list_runs, read_run
from hotlap.store.processes import request_cancellation
from hotlap.store.records import JobRecord, RunRecord, StepRecord
from hotlap.store.space import DiskReserve
from hotlap.worker.state import current_identity, open_state, resolve_run, tidy

_StepLogs = Iterator[tuple[JobRecord, StepRecord, Iterator[bytes]]]


@click.command()
@click.option(
    "-n", "--limit", type=click.IntRange(1, 10**9), help="At most this many. [default: 20]"
)
@click.option("--here", is_flag=True, help="Only the runs of this repository.")
@json_option
def runs(limit: int | None, here: bool, as_json: bool) -> None:
    """List runs, the newest first. With --json, all are listed unless there is a limit."""
    with open_state() as database:
        most = limit or (10**9 if as_json else 20)
        runs = list_runs(database, most, current_identity() if here else None)
    header = ("Run", "Result", "Workflow", "Event", "Repository", "Started", "Took")
    rows = (
        (
            run.id,
            (run.conclusion or "in progress")
            + (", partial" if run.partial else "")
            + (", changed" if run.changed else ""),
            f"{run.workflow} / {run.title}" if run.url else run.workflow,
            f"{run.event} on {short_name(run.ref)}",
            run.repository,
            local_time(run.started),
            time_between(run.started, run.finished),
        )
        for run in runs
    )
    empty = "There are no runs yet. Start one with `hotlap run`."
    print_output(as_json, runs, table(header, rows) if runs else empty)


@click.command()
@click.argument("run", default="last")
@json_option
def show(run: str, as_json: bool) -> None:
    """Show a run's jobs, steps, annotations and step summaries."""
    with open_state() as database:
        record = read_run(database, resolve_run(database, run))
    print_output(as_json, record, run_lines(record, database.home, every_step=True))


@click.command()
@click.argument("run", default="last")
@click.argument("job", required=False)
@click.option("-j", "--job", "job_option", metavar="JOB", help="The same as the JOB argument.")
@click.option("--failed", is_flag=True, help="Only the steps that failed.")
@json_option
def logs(run: str, job: str | None, job_option: str | None, failed: bool, as_json: bool) -> None:
    """Print a run's logs. JOB is a job's id or name."""
    with open_state() as database:
        record = read_run(database, resolve_run(database, run))
        jobs = _chosen(record, job or job_option)
        damaged = [one.name for one in jobs if is_log_damaged(database, record.id, one.number)]
    _print_logs(_logs(database.home, record.id, jobs, failed), len(jobs) > 1, as_json)
    if damaged:
        names = ", ".join(f'"{name}"' for name in damaged)
        raise HotlapError(f"the log of {names} is damaged, and part of it is lost; rerun the job")


def _print_logs(logs: _StepLogs, names_jobs: bool, as_json: bool) -> None:
    if as_json:
        texts = ((one, step, b"".join(log).decode(errors="replace")) for one, step, log in logs)
        print_json([{"job": one.name, "step": step.name, "log": log} for one, step, log in texts])
        return
    for one, step, blocks in logs:
        prefix = plain(f"[{one.name}] ").encode() if names_jobs else b""
        click.echo(prefix + plain(f"▶ {step.name}").encode())
        for block in blocks:
            click.echo(prefixed(prefix, readable(block)), nl=False)


def _chosen(run: RunRecord, name: str | None) -> list[JobRecord]:
    jobs = [job for job in run.jobs if name in (None, job.id, job.name, job.id.split("/")[0])]
    if name and not jobs:
        known = dict.fromkeys(text for job in run.jobs for text in (job.id, job.name))
        raise HotlapError(f'run {run.id} has no job "{name}"{suggest(name, known)}')
    return jobs


def _logs(home: Path, run: int, jobs: list[JobRecord], only_failed: bool) -> _StepLogs:
    for job in jobs:
        steps = {s.number: s for s in job.steps if s.outcome == "failure" or not only_failed}
        for number, blocks in groupby(JobLog(home, run, job.number).read_steps(), lambda b: b[0]):
            if number in steps:
                yield job, steps[number], (block for _, block in blocks)


@click.command()
@click.argument("run", default="last")
@click.argument("name", required=False)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="DIR", help="Unpack them here."
)
@json_option
def artifacts(run: str, name: str | None, output: Path | None, as_json: bool) -> None:
    """List a run's artifacts, or unpack them. Without NAME, each gets a folder of its own."""
    with open_state() as database:
        number = resolve_run(database, run)
        every = list_artifacts(database, number)
        chosen = [artifact for artifact in every if name in (None, artifact.name)]
        if name and not chosen:
            hint = suggest(name, (artifact.name for artifact in every))
            raise HotlapError(f'run {number} has no artifact "{name}"{hint}')
        for artifact in chosen if output else ():
            assert output
            file = artifact_file(database, number, artifact.id)
            _unpack(artifact, file, output if name else output / artifact.name)
    listed = table(("Artifact", "Size"), [(one.name, size(one.size)) for one in chosen])
    advice = f"Unpacked into {output}." if output else "Unpack them with -o DIR."
    print_output(as_json, chosen, [listed, advice] if chosen else f"Run {number} has no artifacts.")


def _unpack(artifact: Artifact, file: Path, folder: Path) -> None:
    check_artifact(artifact, file)
    try:
        unpack(str(file), str(folder), None if artifact.zipped else artifact.name)
    except (OSError, ValueError) as error:
        raise HotlapError(f'cannot unpack the artifact "{artifact.name}": {error}') from None


@click.command()
@click.argument("run", default="last")
@click.option("--force", is_flag=True, help="Kill its jobs at once, as a second cancel does.")
def cancel(run: str, force: bool) -> None:
    """Cancel a run that another Hotlap process is running."""
    with open_state() as database:
        number = resolve_run(database, run)
        if not request_cancellation(database, number, times=2 if force else 1):
            raise HotlapError(f"run {number} has ended already; see `hotlap show {number}`")
    click.echo(f"Cancelling run {number}.")


@click.command()
@size_option("--max-size", help="Keep this much, such as 5GiB.")
@click.option("--all", "everything", is_flag=True, help="Remove every finished run and cache.")
@json_option
def gc(max_size: int | None, everything: bool, as_json: bool) -> None:
    """Bring the state folder under its size cap, dropping what was used longest ago."""
    if max_size is None:
        max_size = load_settings(WorkingTree.find(Path()).root).max_state_size
    DiskReserve(state_home()).release_if_full()
    with open_state() as database:
        clear_abandoned(database.home)
        done = tidy(database, 0 if everything else max_size)
        delete_unused(database)
    removed = f"{counted(done.runs, 'run')} and {counted(done.caches + done.folders, 'cache')}"
    if done.saved_jobs:
        removed += f", and the folders of {counted(done.saved_jobs, 'failed job')}"
    text = f"Removed {removed}, {size(done.freed_bytes)}. {size(done.kept_bytes)} is kept."
    print_output(as_json, done, text)
