"""The contexts that an expression sees outside any run."""

from pathlib import Path
from typing import Any

from hotlap.common.errors import HotlapError
from hotlap.expressions import Context, Value, parse, to_text, walk
from hotlap.sandbox.inside.tasks import globs
from hotlap.source.change import NO_COMMIT, CodeChange
from hotlap.source.payloads import github_context, make_payload
from hotlap.source.working_tree import WorkingTree
from hotlap.workflow.model import Workflow


def current_contexts(expression: str, given: dict[str, Any]) -> dict[str, Any]:
    """Git is asked only if the expression needs it."""
    if "github" in given or Context("github") not in walk(parse(expression)):
        return given
    tree = WorkingTree.find(Path())
    change = CodeChange(tree, "push", tree.status.head or NO_COMMIT, tree.root, tree.ref)
    github = github_context(change, make_payload(change), Workflow("", "", {}, {}), None)
    return given | {"github": github}


def hash_files(*patterns: Value) -> str:
    try:
        return globs.hash_files(list(map(to_text, patterns)), str(WorkingTree.find(Path()).root))
    except (OSError, ValueError) as error:
        raise HotlapError(f"hashFiles failed: {error}") from None
