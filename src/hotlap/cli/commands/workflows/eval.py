"""`hotlap eval`."""

import json
import re
from pathlib import Path
from typing import Any

import click

from hotlap.cli.output.text import json_option
from hotlap.common.text import read_json_object
from hotlap.expressions import Scope, evaluate, to_text
from hotlap.local.eval_contexts import current_contexts, hash_files


def _contexts(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    try:
        return {name: json.loads(value) for name, _, value in (t.partition("=") for t in texts)}
    except ValueError as error:
        raise click.BadParameter(f"write NAME=JSON ({error})") from None


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("expression")
@click.option("--context", "contexts", multiple=True, metavar="NAME=JSON", callback=_contexts)
@click.option(
    "--contexts", "file", type=click.Path(path_type=Path), help="A JSON file of contexts."
)
@json_option
def command(expression: str, contexts: dict[str, Any], file: Path | None, as_json: bool) -> None:
    """Evaluate an expression. The github context is that of a push from this repository."""
    contexts = (read_json_object(file) if file else {}) | contexts
    source = re.sub(r"(?s)^\s*\$\{\{(.*)\}\}\s*$", r"\1", expression)
    value = evaluate(source, current_contexts(source, contexts), {"hashFiles": hash_files})
    is_text = not as_json and not isinstance(value, list | dict)
    click.echo(to_text(value) if is_text else Scope({"value": value}).evaluate("toJSON(value)"))
