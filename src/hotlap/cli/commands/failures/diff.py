"""`hotlap diff`."""

import sys

import click

from hotlap.cli.output.progress import in_kept_job
from hotlap.cli.output.text import tell
from hotlap.common.ansi import plain
from hotlap.common.formatting import listed
from hotlap.local.kept_job import read_patch
from hotlap.source.patches import Applied, apply_patch

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("run", default="last")
@click.argument("job", required=False)
@click.option("--apply", "applies", is_flag=True, help="Make the changes in your working tree.")
def command(run: str, job: str | None, applies: bool) -> None:
    """Print what a failed job changed in tracked files, such as a formatter's fixes.

    RUN is a number (default last). JOB is a name, id or number, if several jobs failed.
    """
    patch, root = read_patch(run, job, in_kept_job(is_interactive=False))
    if not patch:
        tell("the job changed no tracked file")
    elif applies:
        _report(apply_patch(root, patch))
    elif sys.stdout.isatty():
        for line in patch.decode(errors="replace").splitlines():
            click.secho(plain(line.expandtabs()), fg=_COLOURS.get(line[:1]))
    else:
        sys.stdout.buffer.write(patch)


def _report(applied: Applied) -> None:
    if not any(applied):
        click.echo("Your working tree already has these changes.")
    for form, paths in (
        ("Changed {}", applied.changed),
        ("Removed {}, which `git restore` can bring back", applied.removed),
        (
            "Did not remove {}, where you have uncommitted work",
            applied.spared,
        ),
    ):
        if paths:
            click.echo(plain(form.format(listed(paths, 20))))
