"""Reads `concurrency`."""

from msgspec import Struct

from hotlap.common.errors import Problems, invalid
from hotlap.expressions import Scope
from hotlap.workflow.nodes import Node, Scalar, field, is_true, text_of
from hotlap.workflow.schema import CONCURRENCY
from hotlap.workflow.templates import render

_MAX_NAME = 400


class Concurrency(Struct, frozen=True):
    group: str  # in lower case
    cancel_in_progress: bool = False
    max_pending: int = 1


def check_concurrency(node: Node | None, problems: Problems) -> None:
    group = field(node, "group") or node
    if isinstance(group, Scalar) and len(group.text) > _MAX_NAME:
        problems.error(group.at, f"the group's name is over {_MAX_NAME} characters; shorten it")
    queue = field(node, "queue")
    if queue and text_of(queue) == "max" and is_true(field(node, "cancel-in-progress")):
        problems.error(queue.at, '"queue: max" cannot go with cancel-in-progress; remove one')


def render_concurrency(node: Node | None, scope: Scope) -> Concurrency | None:
    if node is None:
        return None
    rendered, problems = render(node, CONCURRENCY, scope), Problems()
    check_concurrency(rendered, problems)
    problems.raise_errors()
    group = text_of(field(rendered, "group") or rendered)
    if not group:
        raise invalid(node.at, "the concurrency group's name is empty; give it a default with ||")
    max_pending = 100 if text_of(field(rendered, "queue")) == "max" else 1
    return Concurrency(group.lower(), is_true(field(rendered, "cancel-in-progress")), max_pending)
