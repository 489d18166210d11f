"""`hotlap check`."""

from pathlib import Path

import click

from hotlap.cli.options import json_option
from hotlap.cli.output.text import print_json
from hotlap.common.formatting import counted
from hotlap.source.validation import validate


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@json_option
def command(paths: tuple[Path, ...], as_json: bool) -> int:
    """Find the mistakes in workflows and actions. Exits 2 for what GitHub would refuse."""
    files, problems = validate(paths)
    errors = sum(problem.severity == "error" for problem in problems)
    if as_json:
        listed = [
            {"file": one.at.file, "line": one.at.line, "column": one.at.column}
            | {"severity": one.severity, "message": one.message}
            for one in problems
        ]
        print_json({"files": files, "valid": not errors, "problems": listed})
    else:
        for problem in problems:
            click.echo(problem)
        counts = f"{counted(errors, 'error')}, {counted(len(problems) - errors, 'warning')}"
        click.echo(f"Checked {counted(files, 'file')}: {counts}.", err=True)
    return 2 if errors else 0
