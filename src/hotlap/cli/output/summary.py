"""The summary of a run: what ran, what did not, and why each failed step failed."""

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click

from hotlap.checks.annotations import printable
from hotlap.cli.output.text import MAX_WIDTH, dim, mark, readable, script_lines
from hotlap.common.ansi import plain
from hotlap.common.formatting import counted, size, time_between
from hotlap.events import DeviceUse
from hotlap.store.database import Database
from hotlap.store.files.logs import JobLog
from hotlap.store.records import JobRecord, RunRecord, StepRecord
from hotlap.store.reports import has_reports

_TAIL_LINES = 20
_SCRIPT_LINES = 10
_MAX_TESTS_A_JOB = 20


def run_lines(
    run: RunRecord, home: Path, *, every_step: bool = False, server: str = ""
) -> Iterator[str]:
    """For a run on a `server`, `home` holds only a copy of its logs."""
    verdict = (run.conclusion or "in progress") + (", partial" if run.partial else "")
    verdict += ", resumed" if run.resumed else ""
    verdict += ", changed" if run.changed else ""
    facts = f"run {run.id}, {run.event} on {run.ref} at {run.sha[:7]}"
    facts += f", attempt {run.attempt} (repeats run {run.repeats})" if run.repeats else ""
    name = click.style(plain(run.workflow), bold=True)
    yield _line(0, f"{mark(run.conclusion)} {name}: {verdict}", facts, _took(run))
    link = run.url and f"One job of a run on GitHub, which has its logs: {run.url}"
    yield from (_line(1, plain(text)) for text in (run.reason, link) if text)
    for change in run.changes:
        yield _line(1, click.style(plain(f"! changed: {change}"), fg="yellow"))
    if run.changed:
        yield _line(
            1, dim("A changed run sets no baseline. --no-changes runs it as it is written.")
        )
    causes = {} if server else _causes(run, home)
    for job in run.jobs:
        yield from _job_lines(job, JobLog(home, run.id, job.number), every_step)
        for line in causes.get(job.number, ()):
            yield _line(2, line)
    if not server:
        yield from _failed_tests(home, run)
    if len(run.jobs) > 5:
        counts = Counter(job.conclusion or "unfinished" for job in run.jobs)
        listed = ", ".join(f"{count} {conclusion}" for conclusion, count in counts.items())
        yield _line(1, dim(f"{counted(len(run.jobs), 'job')}: {listed}"))
    if server:
        yield _line(1, dim(f"{server}/runs/{run.id}"))
    elif run.conclusion not in ("success", "skipped") and any(job.steps for job in run.jobs):
        more = f"; what changed: hotlap why {run.id}" if causes else ""
        yield _line(1, dim(f"Whole logs: hotlap logs {run.id}{more}"))


def _causes(run: RunRecord, home: Path) -> dict[int, list[str]]:
    if all(job.conclusion in ("success", "skipped", "unavailable") for job in run.jobs):
        return {}
    from hotlap.cli.output.diagnoses import brief_diagnoses

    return brief_diagnoses(run, home)


def _job_lines(job: JobRecord, log: JobLog, every_step: bool) -> Iterator[str]:
    verdict: str = "" if job.conclusion == "success" else job.conclusion or "in progress"
    verdict += " (allowed by continue-on-error)" if job.tolerated else ""
    verdict = ": ".join(filter(None, [verdict, job.reason]))
    yield _line(1, f"{mark(job.conclusion)} {plain(job.name)}", _took(job), verdict)
    if job.resumed_at:
        yield _line(2, dim(plain(f'resumed at "{job.resumed_at}"')))
    for use in job.devices:
        yield _line(2, dim(plain(_device_use(use))))
    for step in job.steps:
        if every_step or step.outcome not in ("success", "skipped"):
            allowed = "allowed by continue-on-error" if step.outcome != step.conclusion else ""
            yield _line(2, f"{mark(step.outcome)} {plain(step.name)}", _took(step), allowed)
        yield from _step_details(job, step, log, every_step)
    skipped = [step.name for step in job.steps if step.outcome == "skipped"]
    if skipped and not every_step:
        yield _line(2, dim(plain(f"- skipped: {'; '.join(skipped)}")))
    for write in job.api_writes:
        yield _line(2, click.style(plain(f"Not sent to GitHub: {write.title}"), fg="cyan"))
        for line in write.text.splitlines():
            yield _line(3, f"{dim('│')} {plain(line)}")
    for note in job.notes:
        yield _line(2, click.style(plain(f"! {note}"), fg="yellow"))


def _device_use(use: DeviceUse) -> str:
    facts = [f"on {use.model or use.kind} {use.id}"]
    if use.peak_memory is not None:
        facts.append(f"peak memory {size(use.peak_memory)}")
    if use.peak_utilisation is not None:
        facts.append(f"utilisation {use.mean_utilisation}% (peak {use.peak_utilisation}%)")
    return ", ".join(facts)


def last_output(log: JobLog, step: int) -> str:
    return readable(log.tail(step, _TAIL_LINES)).decode(errors="replace")


def _step_details(job: JobRecord, step: StepRecord, log: JobLog, every_step: bool) -> Iterator[str]:
    if step.name != f"Run {step.script}":
        for line in script_lines(step.script, None if every_step else _SCRIPT_LINES):
            yield _line(3, line)
    text = last_output(log, step.number) if step.outcome == "failure" else ""
    for line in text.splitlines():
        yield _line(3, f"{dim('│')} {plain(line)[:MAX_WIDTH]}")
    for annotation in step.annotations:
        if annotation.message not in job.notes and annotation.message not in text:
            line = plain(f"{annotation.level}: {annotation}")
            yield _line(3 if every_step else 2, line[:MAX_WIDTH])
    for line in step.summary.splitlines() if every_step else ():
        yield _line(3, plain(line))


def _line(depth: int, text: str, *facts: str) -> str:
    return "  " * depth + "  ".join([text, *(dim(plain(fact)) for fact in facts if fact)])


def _took(record: RunRecord | JobRecord | StepRecord) -> str:
    return time_between(record.started, record.finished)


def _failed_tests(home: Path, run: RunRecord) -> Iterator[str]:
    """With which of them are new, flaky or in quarantine."""
    with closing(Database(home)) as database:
        if not has_reports(database, run.id):
            return
        from hotlap.store.tests.queries import failures_of_run
        from hotlap.testing.wording import describe_marks

        failures = failures_of_run(database, run.id)
    names = {job.number: job.name for job in run.jobs}
    for job, group in itertools.groupby(failures, lambda failure: failure.job):
        listed = list(group)
        yield _line(1, f"Tests that failed in {plain(names[job])}:")
        for one in listed[:_MAX_TESTS_A_JOB]:
            counts = one.outcome != "flaky" and not one.quarantined
            sign = mark("failure") if counts else click.style("!", fg="yellow")
            marks = describe_marks(one.outcome, one.mark, one.quarantined)
            yield _line(
                2, f"{sign} {printable(one.test)}  {click.style(marks, bold=marks == 'new')}"
            )
        if len(listed) > _MAX_TESTS_A_JOB:
            yield _line(2, dim(f"and {len(listed) - _MAX_TESTS_A_JOB} more"))
