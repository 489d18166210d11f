"""`hotlap run`."""

import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from hotlap.cli.commands.workflows.request import make_request, request_options
from hotlap.cli.options import pause_option, server_option, verbose_option
from hotlap.cli.output.progress import on_screen
from hotlap.cli.output.summary import run_lines
from hotlap.cli.output.text import dim, json_option, mark, print_output
from hotlap.common.ansi import plain
from hotlap.common.errors import HotlapError
from hotlap.config import state_home
from hotlap.engine.selection import NONE_ADMITTED
from hotlap.local.run import Result, run_request
from hotlap.local.runtime import open_runtime
from hotlap.planning.request import RunRequest
from hotlap.source.working_tree import WorkingTree
from hotlap.store.files.saved_jobs import has_saved_job
from hotlap.store.records import RunRecord


@click.command()
@request_options
@pause_option
@click.option("-w", "--watch", is_flag=True, help="Run again whenever a file changes.")
@click.option("--remote", is_flag=True, help="Send the working tree to the team server.")
@server_option
@verbose_option
@json_option
def command(
    as_json: bool,
    as_list: bool,
    dryrun: bool,
    pauses: bool,
    watch: bool,
    remote: bool,
    server: str | None,
    verbose: bool,
    **options: Any,
) -> int:
    """Run what an event (by default, push) would start, on the working tree."""
    request = make_request(options)
    if as_list or dryrun:
        from hotlap.cli.commands.workflows.plan import show_plan

        return show_plan(request, as_json=as_json, as_list=as_list, as_run=True)
    if remote or server:
        if watch or pauses:
            raise click.UsageError("--watch and --pause-on-failure do not go with --remote")
        return _run_remotely(request, server, as_json=as_json, verbose=verbose)
    if watch and (as_json or pauses):
        other = "--json, which prints one document" if as_json else "--pause-on-failure"
        raise click.UsageError(f"--watch does not go with {other}; leave one out")
    if watch:
        return _watch(request, verbose=verbose)
    with open_runtime() as runtime:
        with on_screen(as_json=as_json, verbose=verbose, pauses=pauses) as user:
            result = run_request(request, user, runtime)
        return report(result, as_json=as_json)


def report(result: Result, *, as_json: bool, home: Path | None = None, server: str = "") -> int:
    """Prints the result, and gives its exit status."""
    print_output(as_json, result, _result_lines(result, home or state_home(), server))
    if result.interrupted:
        return 130
    return {"success": 0, "skipped": 0, "unavailable": 2}.get(result.conclusion, 1)


def _run_remotely(request: RunRequest, server: str | None, *, as_json: bool, verbose: bool) -> int:
    import tempfile

    from hotlap.client.api import ApiClient
    from hotlap.client.remote_run import run_remotely

    client = ApiClient(server)
    with tempfile.TemporaryDirectory(prefix="hotlap-") as scratch:
        with on_screen(as_json=as_json, verbose=verbose, pauses=False) as user:
            result = run_remotely(request, client, user.show, Path(scratch), user.warn)
        return report(result, as_json=as_json, home=Path(scratch), server=client.url)


def _watch(request: RunRequest, *, verbose: bool) -> int:
    from hotlap.local.watch import TreeWatcher

    began = time.time()
    with TreeWatcher(WorkingTree.find(Path(request.directory))).started() as watch:
        while True:
            try:
                with open_runtime() as runtime:
                    with on_screen(as_json=False, verbose=verbose, pauses=False) as user:
                        result = run_request(request, watch.following(user), runtime)
                    if report(result, as_json=False) == 130:
                        return 130
            except HotlapError as error:  # The next edit may mend it.
                click.echo(error, err=True)
            if request.refresh:  # Once is enough for each layer, but that run may have ended early.
                request = dataclasses.replace(request, refresh=False, warm=True, layers_since=began)
            click.echo(dim("Waiting for a change. Ctrl-C ends."))
            first, *others = watch.next_change()
            click.echo(plain(f"Changed: {first}") + (f" and {len(others)} more" if others else ""))


def _next_steps(run: RunRecord, home: Path, server: str) -> Iterator[str]:
    if server and any(job.conclusion == "failure" and not job.tolerated for job in run.jobs):
        yield dim(f"  Look around: hotlap shell --remote {run.id}")
        yield dim(f"  After a fix: hotlap rerun --remote {run.id} --from-step")
    ended_early = (job for job in run.jobs if job.conclusion in ("failure", "cancelled"))
    if any(has_saved_job(home, run.id, job.number) for job in ended_early if not job.tolerated):
        yield dim(f"  Look around: hotlap shell {run.id}")
        yield dim(f"  After a fix: hotlap rerun {run.id} --from-step")


def _result_lines(result: Result, home: Path, server: str) -> Iterator[str]:
    for run in result.runs:
        yield ""
        yield from run_lines(run, home, server=server)
        yield from _next_steps(run, home, server)
    for note in result.notes:
        yield f"Note: {note}"
    if not result.runs:
        yield f"{result.event} starts nothing:"
    for workflow in result.not_started:
        if workflow.problems or not result.runs or result.event in workflow.events:
            yield f"{mark('skipped')} {workflow.path} did not start: {workflow.reason}"
        for problem in workflow.problems:
            yield f"    {problem}"
    events = dict.fromkeys(event for workflow in result.not_started for event in workflow.events)
    if events and not result.runs:
        ways = [f"{event} --all" if event == result.event else event for event in events]
        yield "Try: " + ", or ".join(f"hotlap run {way}" for way in ways[:4])
    if result.conclusion == "unavailable":
        yield _why_nothing_ran(result)


def _why_nothing_ran(result: Result) -> str:
    if any(job.reason.startswith(NONE_ADMITTED) for run in result.runs for job in run.jobs):
        return "No job ran. Give --matrix one of the values above."
    return "No job can run here. -P LABEL=-self-hosted ignores the system that it names."
