"""`hotlap rerun`."""

import tempfile
from pathlib import Path
from typing import Any

import click

from hotlap.cli.commands.workflows.request import (
    EVENT_FIELDS,
    given_flags,
    refuse_flags,
    request_parameters,
)
from hotlap.cli.commands.workflows.run import report
from hotlap.cli.options import pause_option, server_option, verbose_option
from hotlap.cli.output.progress import on_screen
from hotlap.cli.output.text import json_option
from hotlap.local.driver.session import Extent
from hotlap.local.rerun import rerun
from hotlap.local.runtime import open_runtime


@click.command()
@click.argument("run", default="last")
@click.option("--failed", is_flag=True, help="Repeat only the failed jobs, and those after them.")
@click.option("--from-step", is_flag=True, help="Resume at the failed steps, with your edits.")
@click.option("--from", "step", metavar="STEP", help="Resume at this step, by its name or id.")
@click.option("--remote", is_flag=True, help="A run of the team server's.")
@server_option
@pause_option
@verbose_option
@json_option
def command(
    run: str,
    failed: bool,
    from_step: bool,
    step: str | None,
    remote: bool,
    server: str | None,
    pauses: bool,
    verbose: bool,
    as_json: bool,
    **options: Any,
) -> int:
    """Repeat a run, with the source, event, inputs and options that it had.

    RUN is a number (default last). The flags of `hotlap run` are added to those that it had.
    """
    extent: Extent = "from-step" if from_step or step else "failed" if failed else "all"
    flags = given_flags(options)
    if remote or server:
        cold = flags.get("warm") is False and extent != "from-step"
        refused = {*options, "pauses"} - ({"warm"} if cold else set())
        refuse_flags(given_flags(options | {"pauses": pauses}), refused, "a remote run")
        return _rerun_remotely(
            run, extent, step or "", server, cold=cold, as_json=as_json, verbose=verbose
        )
    refuse_flags(flags, EVENT_FIELDS, "a rerun, which keeps its event; use `hotlap run`")
    if extent != "from-step":
        refuse_flags(flags, ["no_changes"], "the workflow that the run had; add --from-step")
    with open_runtime() as runtime:
        with on_screen(as_json=as_json, verbose=verbose, pauses=pauses) as user:
            result = rerun(run, extent, flags, user, runtime, step or "")
        return report(result, as_json=as_json)


command.params += request_parameters(hidden=EVENT_FIELDS)


def _rerun_remotely(
    name: str,
    extent: Extent,
    step: str,
    server: str | None,
    *,
    cold: bool,
    as_json: bool,
    verbose: bool,
) -> int:
    from hotlap.client.api import ApiClient
    from hotlap.client.remote_run import find_remote_run, rerun_remotely

    client = ApiClient(server)
    run = find_remote_run(client, name)
    with tempfile.TemporaryDirectory(prefix="hotlap-") as scratch:
        with on_screen(as_json=as_json, verbose=verbose, pauses=False) as user:
            result = rerun_remotely(run, extent, step, client, user.show, Path(scratch), cold=cold)
        return report(result, as_json=as_json, home=Path(scratch), server=client.url)
