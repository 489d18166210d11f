"""`hotlap artifacts`."""

from pathlib import Path

import click

from hotlap.cli.output.text import json_option, print_output, table
from hotlap.common.errors import HotlapError, suggest
from hotlap.common.formatting import size
from hotlap.events import Artifact
from hotlap.sandbox.inside.tasks.artifact_archives import unpack
from hotlap.store.files.artifacts import artifact_file, list_artifacts
from hotlap.worker.state import open_state, resolve_run


@click.command()
@click.argument("run", default="last")
@click.argument("name", required=False)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="DIR", help="Unpack them here."
)
@json_option
def command(run: str, name: str | None, output: Path | None, as_json: bool) -> None:
    """List a run's artifacts, or unpack them. Without NAME, each gets a folder of its own."""
    with open_state() as database:
        number = resolve_run(database, run)
        every = list_artifacts(database, number)
        chosen = [artifact for artifact in every if name in (None, artifact.name)]
        if name and not chosen:
            hint = suggest(name, (artifact.name for artifact in every))
            raise HotlapError(f'run {number} has no artifact "{name}"{hint}')
        for artifact in chosen if output else ():
            assert output
            file = artifact_file(database, number, artifact.id)
            _unpack(artifact, file, output if name else output / artifact.name)
    listed = table(("Artifact", "Size"), [(one.name, size(one.size)) for one in chosen])
    advice = f"Unpacked into {output}." if output else "Unpack them with -o DIR."
    print_output(as_json, chosen, [listed, advice] if chosen else f"Run {number} has no artifacts.")


def _unpack(artifact: Artifact, file: Path, folder: Path) -> None:
    try:
        unpack(str(file), str(folder), None if artifact.zipped else artifact.name)
    except (OSError, ValueError) as error:
        raise HotlapError(f'cannot unpack the artifact "{artifact.name}": {error}') from None
