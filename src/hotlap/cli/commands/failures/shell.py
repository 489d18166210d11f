"""`hotlap shell`."""

from typing import Any

import click

from hotlap.cli.commands.workflows.request import (
    EVENT_FIELDS,
    given_flags,
    make_request,
    refuse_flags,
    request_parameters,
)
from hotlap.cli.commands.workflows.run import report
from hotlap.cli.options import server_option
from hotlap.cli.output.progress import in_kept_job, on_screen
from hotlap.common.errors import HotlapError
from hotlap.local.job_shell import open_job_shell
from hotlap.local.kept_job import open_debug_shell

_SET_AT_START = ("matrix", "inputs", "input_files", "vars", "var_files", "no_changes")


@click.command()
@click.argument("run", default="last")
@click.argument("job", required=False)
@click.option("-c", "--command", "script", metavar="SCRIPT", help="Run this, and then leave.")
@click.option("--before", metavar="STEP", help="With -j, the step at which the shell opens.")
@click.option("--remote", is_flag=True, help="In a job of the team server's; for admins.")
@server_option
def command(
    run: str,
    job: str | None,
    script: str | None,
    before: str | None,
    remote: bool,
    server: str | None,
    **options: Any,
) -> int:
    """Open a shell where a step failed, or in any job's environment.

    RUN is a number (default last). JOB is a name, id or number, if several jobs failed.

    With -j, the job first runs on the working tree, up to its last script or to the step that
    --before names. An event may then take the place of RUN.
    """
    if remote or server:
        from hotlap.client.api import ApiClient
        from hotlap.client.remote_run import find_remote_run
        from hotlap.client.remote_shell import open_remote_shell

        refuse_flags(
            [*given_flags(options | {"before": before})], [*options, "before"], "a remote job"
        )
        client = ApiClient(server)
        return open_remote_shell(client, find_remote_run(client, run), job, script)
    if options["jobs"]:
        source = click.get_current_context().get_parameter_source("run")
        event = None if source is click.core.ParameterSource.DEFAULT else run
        if job or (event and (event == "last" or event.isdigit())):
            raise click.UsageError("-j starts a job afresh; to enter a run's job, leave out -j")
        return _in_new_job(options | {"event": event}, before, script)
    if before:
        raise click.UsageError("--before goes with -j JOB")
    flags = given_flags(options)
    refuse_flags(flags, (*EVENT_FIELDS, *_SET_AT_START), "a kept job; add -j JOB to start one")
    user = in_kept_job(is_interactive=script is None)
    return open_debug_shell(run, job, script, flags, user)


command.params += request_parameters()


def _in_new_job(options: dict[str, Any], before: str | None, script: str | None) -> int:
    request = make_request(options)
    with on_screen(as_json=True, verbose=False, pauses=False, hints=script is None) as user:
        ended = open_job_shell(request, before, script, user)
    if isinstance(ended, int):
        return ended
    if report(ended, as_json=False) == 130:
        return 130
    raise HotlapError("no shell was opened, since the job did not get as far as its step")
