"""`hotlap check`."""

from pathlib import Path

import click
from msgspec.structs import asdict

from hotlap.cli.output.text import json_option, print_output
from hotlap.common.errors import InvalidInput, Problem, Problems
from hotlap.common.formatting import counted
from hotlap.config import load_settings
from hotlap.source.validation import validate
from hotlap.source.working_tree import WorkingTree


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@json_option
def command(paths: tuple[Path, ...], as_json: bool) -> int:
    """Find the mistakes in workflows and actions. Exits 2 for what GitHub would refuse."""
    files, problems = validate(paths)
    problems += [] if paths else _in_local_changes()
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


def _in_local_changes() -> list[Problem]:
    tree, problems = WorkingTree.find(Path()), Problems()
    try:
        settings = load_settings(tree.root)
    except InvalidInput:  # `validate` has reported it.
        return []
    if not settings.changes:
        return []
    from hotlap.planning.local_changes import LocalChanges
    from hotlap.source.remotes import Remotes

    remotes = Remotes(settings.home, tree.server_url, offline=True)
    changes = LocalChanges(settings.changes, tree, problems)
    return problems.found or changes.unmatched(remotes.load_kept_workflow)
