"""`hotlap init`."""

import os
import sys
from pathlib import Path

import click

from hotlap.common.ansi import plain
from hotlap.common.errors import HotlapError
from hotlap.config import load_settings
from hotlap.local.config_template import draft_settings
from hotlap.source.working_tree import WorkingTree


@click.command()
@click.option("-C", "--directory", default=".", metavar="DIR", help="Start in this folder.")
@click.option("--force", is_flag=True, help="Replace an existing hotlap.toml.")
@click.option("--print", "only_print", is_flag=True, help="Print the file, and write nothing.")
def command(directory: str, force: bool, only_print: bool) -> None:
    """Write a hotlap.toml from the repository's labels and this machine's devices."""
    tree = WorkingTree.find(Path(directory))
    text, unread = draft_settings(tree, load_settings())
    for name in unread:
        click.echo(f"Note: left out {plain(name)}, which is invalid; see `hotlap check`", err=True)
    if only_print:
        click.echo(text, nl=False)
        return
    file = Path(os.path.relpath(tree.root / "hotlap.toml"))
    is_free = force or not os.path.lexists(file)
    if not (is_free or (sys.stdin.isatty() and click.confirm(f"Replace {file}?", err=True))):
        raise HotlapError(f"{file} exists; replace it with --force, or see a draft with --print")
    _write(file, text)
    click.echo(f"Wrote {file}. `hotlap plan` shows what each job would get.")


def _write(file: Path, text: str) -> None:
    """By renaming, so that a failure leaves the old file, and a link is not followed."""
    unfinished = file.with_name(f".hotlap.toml.{os.getpid()}")
    try:
        with unfinished.open("x", encoding="utf-8") as output:
            output.write(text)
        unfinished.replace(file)
    except OSError as error:
        unfinished.unlink(missing_ok=True)
        raise HotlapError(f"cannot write {file}: {error.strerror}; try --print") from None
