"""`hotlap logs`."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import click

from hotlap.cli.output.text import json_option, prefixed, print_json, readable
from hotlap.common.ansi import plain
from hotlap.common.errors import HotlapError, suggest
from hotlap.store.files.logs import JobLog
from hotlap.store.history import read_run
from hotlap.store.records import JobRecord, RunRecord, StepRecord
from hotlap.worker.state import open_state, resolve_run


@click.command()
@click.argument("run", default="last")
@click.argument("job", required=False)
@click.option("-j", "--job", "job_option", metavar="JOB", help="The same as the JOB argument.")
@click.option("--failed", is_flag=True, help="Only the steps that failed.")
@json_option
def command(run: str, job: str | None, job_option: str | None, failed: bool, as_json: bool) -> None:
    """Print a run's logs. JOB is a job's id or name."""
    with open_state() as database:
        record = read_run(database, resolve_run(database, run))
    jobs = _chosen(record, job or job_option)
    logs = _logs(database.home, record.id, jobs, failed)
    if as_json:
        texts = ((one, step, b"".join(log).decode(errors="replace")) for one, step, log in logs)
        print_json([{"job": one.name, "step": step.name, "log": log} for one, step, log in texts])
        return
    for one, step, blocks in logs:
        prefix = plain(f"[{one.name}] ").encode() if len(jobs) > 1 else b""
        click.echo(prefix + plain(f"▶ {step.name}").encode())
        for block in blocks:
            click.echo(prefixed(prefix, readable(block)), nl=False)


def _chosen(run: RunRecord, name: str | None) -> list[JobRecord]:
    jobs = [job for job in run.jobs if name in (None, job.id, job.name, job.id.split("/")[0])]
    if name and not jobs:
        known = dict.fromkeys(text for job in run.jobs for text in (job.id, job.name))
        raise HotlapError(f'run {run.id} has no job "{name}"{suggest(name, known)}')
    return jobs


def _logs(
    home: Path, run: int, jobs: list[JobRecord], only_failed: bool
) -> Iterator[tuple[JobRecord, StepRecord, Iterator[bytes]]]:
    for job in jobs:
        steps = {s.number: s for s in job.steps if s.outcome == "failure" or not only_failed}
        for number, blocks in groupby(JobLog(home, run, job.number).read_steps(), lambda b: b[0]):
            if number in steps:
                yield job, steps[number], (block for _, block in blocks)
