"""`hotlap eval`."""

import json
import re
from pathlib import Path
from typing import Any

import click

from hotlap.cli.output.text import json_option
from hotlap.common.errors import HotlapError
from hotlap.common.text import read_json_object
from hotlap.expressions import Context, Scope, Value, evaluate, parse, to_text, walk
from hotlap.sandbox.inside.tasks import globs
from hotlap.source.change import NO_COMMIT, CodeChange
from hotlap.source.payloads import github_context, make_payload
from hotlap.source.working_tree import WorkingTree
from hotlap.workflow.model import Workflow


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
    value = evaluate(source, _current_contexts(source, contexts), {"hashFiles": _hash_files})
    is_text = not as_json and not isinstance(value, list | dict)
    click.echo(to_text(value) if is_text else Scope({"value": value}).evaluate("toJSON(value)"))


def _current_contexts(expression: str, given: dict[str, Any]) -> dict[str, Any]:
    """Git is asked only if the expression needs it."""
    if "github" in given or Context("github") not in walk(parse(expression)):
        return given
    tree = WorkingTree.find(Path())
    change = CodeChange(tree, "push", tree.status.head or NO_COMMIT, tree.root, tree.ref)
    github = github_context(change, make_payload(change), Workflow("", "", {}, {}), None)
    return given | {"github": github}


def _hash_files(*patterns: Value) -> str:
    try:
        return globs.hash_files(list(map(to_text, patterns)), str(WorkingTree.find(Path()).root))
    except (OSError, ValueError) as error:
        raise HotlapError(f"hashFiles failed: {error}") from None
