"""`hotlap plan`."""

from typing import Any

import click

from hotlap.cli.commands.workflows.request import make_request, request_options
from hotlap.cli.options import json_option
from hotlap.cli.output.text import dim, mark, print_json, print_table
from hotlap.common.ansi import plain
from hotlap.local.preview import Plan, PlannedJob, plan_request
from hotlap.planning.request import RunRequest


@click.command()
@request_options
@json_option
def command(as_json: bool, as_list: bool, dryrun: bool, **options: Any) -> int:
    """Show what an event would start, and why."""
    return show_plan(make_request(options), as_json=as_json, as_list=as_list)


def show_plan(request: RunRequest, *, as_json: bool, as_list: bool) -> int:
    plan = plan_request(request)
    if as_json:
        print_json(plan)
    elif as_list:
        _print_list(plan, every=request.event is None)
    else:
        _print_plan(plan)
    for workflow in plan.workflows:
        for problem in workflow.problems:
            click.echo(problem, err=True)
    return 0 if plan.valid else 2


def _print_list(plan: Plan, *, every: bool) -> None:
    rows = [
        (job.id, job.name, ", ".join(job.needs), workflow.name, workflow.path)
        for workflow in plan.workflows
        for job in workflow.jobs
        if every or workflow.triggered
    ]
    print_table(("Job", "Name", "Needs", "Workflow", "File"), rows)


def _print_plan(plan: Plan) -> None:
    for workflow in sorted(plan.workflows, key=lambda one: not one.triggered):
        sign = mark("success" if workflow.triggered else "skipped")
        click.echo(f"{sign} {workflow.path}  {dim(plain(workflow.reason))}")
        for job in workflow.jobs if workflow.triggered else ():
            _print_job(job)
        for one in workflow.missing:
            text = f"! missing {one.kind}: {one.name}"
            click.echo(f"    {click.style(plain(text), fg='yellow')}  {dim(one.advice)}")
    if not any(workflow.triggered for workflow in plan.workflows):
        click.echo(f"{plan.event} starts nothing.")
    for note in plan.notes:
        click.echo(f"Note: {plain(note)}")


def _print_job(job: PlannedJob) -> None:
    parts = {"on": ", ".join(job.runs_on), "gets": job.devices, "after": ", ".join(job.needs)}
    facts = (f"{word} {value}" for word, value in parts.items() if value)
    click.echo(f"    {plain(job.name)}  {dim(plain('; '.join(facts)))}")
    for note in [f"unavailable: {job.unavailable}"] if job.unavailable else job.notes:
        click.echo(f"        {click.style(plain(note), fg='yellow')}")
