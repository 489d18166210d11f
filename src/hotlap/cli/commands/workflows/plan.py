"""`hotlap plan`."""

from collections.abc import Iterator
from typing import Any

import click

from hotlap.cli.commands.workflows.request import make_request, request_options
from hotlap.cli.output.text import dim, json_option, mark, print_output, table
from hotlap.common.ansi import plain
from hotlap.local.preview import Plan, PlannedJob, plan_request
from hotlap.planning.request import RunRequest


@click.command()
@request_options
@json_option
def command(as_json: bool, as_list: bool, dryrun: bool, **options: Any) -> int:
    """Show what an event would start, and why."""
    return show_plan(make_request(options), as_json=as_json, as_list=as_list)


def show_plan(request: RunRequest, *, as_json: bool, as_list: bool, as_run: bool = False) -> int:
    plan = plan_request(request, unfiltered_files=as_run)
    text = _job_table(plan, every=request.event is None) if as_list else _plan_lines(plan)
    print_output(as_json, plan, text)
    for workflow in plan.workflows:
        for problem in workflow.problems:
            click.echo(problem, err=True)
    return 0 if plan.valid else 2


def _job_table(plan: Plan, *, every: bool) -> str:
    rows = [
        (job.id, job.name, ", ".join(job.needs), workflow.name, workflow.path)
        for workflow in plan.workflows
        for job in workflow.jobs
        if every or workflow.triggered
    ]
    return table(("Job", "Name", "Needs", "Workflow", "File"), rows)


def _plan_lines(plan: Plan) -> Iterator[str]:
    for workflow in sorted(plan.workflows, key=lambda one: not one.triggered):
        sign = mark("success" if workflow.triggered else "skipped")
        yield f"{sign} {workflow.path}  {dim(plain(workflow.reason))}"
        for job in workflow.jobs if workflow.triggered else ():
            yield from _job_lines(job)
        for change in workflow.changes:
            yield f"    {click.style(plain(f'! changed: {change}'), fg='yellow')}"
        for one in workflow.missing:
            text = plain(f"{'+ to fetch' if one.fetched else '! missing'} {one.kind}: {one.name}")
            colour = None if one.fetched else "yellow"
            yield f"    {click.style(text, fg=colour)}  {dim(one.advice)}"
    if not any(workflow.triggered for workflow in plan.workflows):
        yield f"{plan.event} starts nothing."
    for note in plan.notes:
        yield f"Note: {plain(note)}"


def _job_lines(job: PlannedJob) -> Iterator[str]:
    parts = {"on": ", ".join(job.runs_on), "gets": job.devices, "after": ", ".join(job.needs)}
    facts = [f"{word} {value}" for word, value in parts.items() if value]
    if job.name != (selectable := job.id.partition("/")[0]):  # -j chooses a call as a whole.
        facts.append(f"-j {selectable}")
    yield f"    {plain(job.name)}  {dim(plain('; '.join(facts)))}"
    for note in [f"unavailable: {job.unavailable}"] if job.unavailable else job.notes:
        yield f"        {click.style(plain(note), fg='yellow')}"
