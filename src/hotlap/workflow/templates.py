"""Evaluates the expressions in a node, and checks that the result has the right shape."""

from collections.abc import Iterator

from hotlap.common.errors import HotlapError, Problems, invalid
from hotlap.expressions import Scope, Value, truthy
from hotlap.workflow.interpolation import INSERT
from hotlap.workflow.nodes import (
    Expression,
    Mapping,
    Node,
    Scalar,
    Sequence,
    entries,
    from_value,
    is_true,
    text_of,
)
from hotlap.workflow.shapes import FLAG, NULL, NUMBER, TEXT, Checker, Shape, mapping_of

_TEXTS = mapping_of(TEXT)


def render(node: Node, shape: Shape, scope: Scope) -> Node:
    problems = Problems()
    rendered = Checker(problems, evaluated=True).check(_substitute(node, scope), shape)
    problems.raise_errors()
    return rendered


def render_text(node: Node | None, scope: Scope) -> str:
    if node is None or isinstance(node, Scalar):
        return text_of(node)
    return text_of(render(node, TEXT, scope))


def render_texts(node: Node | None, scope: Scope) -> dict[str, str]:
    if node is None:
        return {}
    return {key.text: text_of(value) for key, value in entries(render(node, _TEXTS, scope))}


def render_flag(node: Node | None, scope: Scope) -> bool:
    return node is not None and is_true(render(node, FLAG | NULL, scope))


def render_number(node: Node | None, scope: Scope) -> float | None:
    rendered = node and render(node, NUMBER | NULL, scope)
    return float(text) if (text := text_of(rendered)) else None


def holds(condition: Expression, scope: Scope) -> bool:
    return truthy(_evaluate(condition, scope))


def _evaluate(node: Expression, scope: Scope) -> Value:
    try:
        return scope.evaluate(node.source)
    except HotlapError as error:
        raise invalid(node.at, str(error)) from None


def _substitute(node: Node, scope: Scope) -> Node:
    if isinstance(node, Expression):
        return from_value(_evaluate(node, scope), node.at)
    if isinstance(node, Sequence):
        return Sequence(node.at, tuple(_items(node, scope)))
    if isinstance(node, Mapping):
        return Mapping(node.at, tuple(_pairs(node, scope)))
    return node


def _items(node: Sequence, scope: Scope) -> Iterator[Node]:
    """An expression that gives a list inside a list is spliced into it."""
    for item in node.items:
        result = _substitute(item, scope)
        if isinstance(item, Expression) and isinstance(result, Sequence):
            yield from result.items
        else:
            yield result


def _pairs(node: Mapping, scope: Scope) -> Iterator[tuple[Scalar | Expression, Node]]:
    for key, value in node.pairs:
        result = _substitute(value, scope)
        if isinstance(key, Scalar):
            yield key, result
        elif key.source != INSERT:
            yield Scalar(key.at, render_text(key, scope)), result
        elif isinstance(result, Mapping):
            yield from result.pairs
        else:
            raise invalid(value.at, "${{ insert }} needs a mapping; make one with fromJSON")
