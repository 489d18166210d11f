"""`hotlap shell`."""

import sys

import click

from hotlap import events
from hotlap.cli.options import secret_option
from hotlap.cli.output.progress import at_keyboard, shell_hint
from hotlap.cli.output.text import readable
from hotlap.common.ansi import plain
from hotlap.local.debug_shell import open_debug_shell


@click.command()
@click.argument("run", default="last")
@click.argument("job", required=False)
@click.option("-c", "--command", "script", metavar="SCRIPT", help="Run this, and then leave.")
@secret_option
def command(run: str, job: str | None, script: str | None, secrets: dict[str, str]) -> int:
    """Open a shell where a job's step failed, with its environment and its devices.

    RUN is a number (default last). JOB is a name, id or number, if several jobs failed.
    """

    def show(event: events.RunEvent) -> None:
        match event:
            case events.JobResumed() if script is None:
                click.echo(plain(f'At "{event.step_name}". {shell_hint()}'), err=True)
            case events.Output():
                sys.stderr.write(readable(event.data).decode(errors="replace"))
            case events.JobWaiting():
                click.echo(plain(event.reason), err=True)
            case events.Noted():
                click.echo(plain(f"Note: {event.text}"), err=True)

    return open_debug_shell(run, job, script, secrets, at_keyboard(show))
