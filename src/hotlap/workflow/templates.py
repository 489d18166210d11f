"""Evaluates the expressions in a node, and checks that the result has the right shape."""

from collections.abc import Iterator

from hotlap.common.errors import HotlapError, Problems, invalid
from hotlap.expressions import Scope, Value, truthy
from hotlap.workflow import nodes
from hotlap.workflow.interpolation import INSERT
from hotlap.workflow.shapes import FLAG, NULL, NUMBER, TEXT, Checker, Shape, mapping_of

_TEXTS = mapping_of(TEXT)


def render(node: nodes.Node, shape: Shape, scope: Scope) -> nodes.Node:
    problems = Problems()
    rendered = Checker(problems, evaluated=True).check(_substitute(node, scope), shape)
    problems.raise_errors()
    return rendered


def render_text(node: nodes.Node | None, scope: Scope) -> str:
    if node is None or isinstance(node, nodes.Scalar):
        return nodes.text_of(node)
    return nodes.text_of(render(node, TEXT, scope))


def render_texts(node: nodes.Node | None, scope: Scope) -> dict[str, str]:
    if node is None:
        return {}
    return {
        key.text: nodes.text_of(value) for key, value in nodes.entries(render(node, _TEXTS, scope))
    }


def render_flag(node: nodes.Node | None, scope: Scope) -> bool:
    return node is not None and nodes.is_true(render(node, FLAG | NULL, scope))


def render_number(node: nodes.Node | None, scope: Scope) -> float | None:
    rendered = node and render(node, NUMBER | NULL, scope)
    return float(text) if (text := nodes.text_of(rendered)) else None


def holds(condition: nodes.Expression, scope: Scope) -> bool:
    return truthy(_evaluate(condition, scope))


def _evaluate(node: nodes.Expression, scope: Scope) -> Value:
    try:
        return scope.evaluate(node.source)
    except HotlapError as error:
        raise invalid(node.at, str(error)) from None


def _substitute(node: nodes.Node, scope: Scope) -> nodes.Node:
    if isinstance(node, nodes.Expression):
        return nodes.from_value(_evaluate(node, scope), node.at)
    if isinstance(node, nodes.Sequence):
        return nodes.Sequence(node.at, tuple(_items(node, scope)))
    if isinstance(node, nodes.Mapping):
        return nodes.Mapping(node.at, tuple(_pairs(node, scope)))
    return node


def _items(node: nodes.Sequence, scope: Scope) -> Iterator[nodes.Node]:
    """An expression that gives a list inside a list is spliced into it."""
    for item in node.items:
        result = _substitute(item, scope)
        if isinstance(item, nodes.Expression) and isinstance(result, nodes.Sequence):
            yield from result.items
        else:
            yield result


def _pairs(
    node: nodes.Mapping, scope: Scope
) -> Iterator[tuple[nodes.Scalar | nodes.Expression, nodes.Node]]:
    for key, value in node.pairs:
        result = _substitute(value, scope)
        if isinstance(key, nodes.Scalar):
            yield key, result
        elif key.source != INSERT:
            yield nodes.Scalar(key.at, render_text(key, scope)), result
        elif isinstance(result, nodes.Mapping):
            yield from result.pairs
        else:
            raise invalid(value.at, "${{ insert }} needs a mapping; make one with fromJSON")
