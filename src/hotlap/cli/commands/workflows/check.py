"""`hotlap check`."""

from pathlib import Path

import click
from msgspec.structs import asdict

from hotlap.cli.output.text import json_option, print_output
from hotlap.common.formatting import counted
from hotlap.source.validation import validate


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@json_option
def command(paths: tuple[Path, ...], as_json: bool) -> int:
    """Find the mistakes in workflows and actions. Exits 2 for what GitHub would refuse."""
    files, problems = validate(paths)
    errors = sum(problem.severity == "error" for problem in problems)
    listed = [
        asdict(one.at) | {"severity": one.severity, "message": one.message} for one in problems
    ]
    document = {"files": files, "valid": not errors, "problems": listed}
    print_output(as_json, document, map(str, problems))
    if not as_json:
        counts = f"{counted(errors, 'error')}, {counted(len(problems) - errors, 'warning')}"
        click.echo(f"Checked {counted(files, 'file')}: {counts}.", err=True)
    return 2 if errors else 0
