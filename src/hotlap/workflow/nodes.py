"""The parts of a YAML document, each with its position."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from hotlap.common.errors import Position
from hotlap.expressions import Value, to_text


class Scalar(Struct, frozen=True, tag=True, gc=False):
    at: Position
    value: bool | int | float | str | None

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else to_text(self.value)


class Expression(Struct, frozen=True, tag=True):
    """A scalar with `${{ }}` in it, as one expression."""

    at: Position
    source: str
    text: str  # as it was written


class Sequence(Struct, frozen=True, tag=True):
    at: Position
    items: tuple[Node, ...]


class Mapping(Struct, frozen=True, tag=True):
    at: Position
    pairs: tuple[tuple[Scalar | Expression, Node], ...]

    def get(self, name: str) -> Node | None:
        for key, value in self.pairs:
            if isinstance(key, Scalar) and key.value == name:
                return value
        return None


Node = Scalar | Expression | Sequence | Mapping


def entries(node: Node | None) -> list[tuple[Scalar, Node]]:
    """A mapping's pairs with literal keys. Anything else has none."""
    pairs = node.pairs if isinstance(node, Mapping) else ()
    return [(key, value) for key, value in pairs if isinstance(key, Scalar)]


def field(node: Node | None, *names: str) -> Node | None:
    """The node at the end of a path of keys, if it is there."""
    for name in names:
        node = node.get(name) if isinstance(node, Mapping) else None
    return node


def scalars(node: Node | None) -> list[Scalar]:
    """The literal values of a key that takes one value or a list of them."""
    items = node.items if isinstance(node, Sequence) else (node,)
    return [item for item in items if isinstance(item, Scalar)]


def text_of(node: Node | None) -> str:
    return node.text if isinstance(node, Scalar | Expression) else ""


def is_true(node: Node | None) -> bool:
    return isinstance(node, Scalar) and node.value is True


def expressions_in(node: Node | None) -> Iterator[Expression]:
    """In the order in which they were written."""
    waiting = [node]
    while waiting:
        if isinstance(node := waiting.pop(), Scalar):
            continue
        if isinstance(node, Mapping):
            for key, value in reversed(node.pairs):
                waiting += (value, key)
        elif isinstance(node, Sequence):
            waiting += reversed(node.items)
        elif node:
            yield node


def is_literal(node: Node | None) -> bool:
    return next(expressions_in(node), None) is None


def to_value(node: Node | None) -> Value:
    """The node as plain data. An expression stands as the text that was written."""
    if isinstance(node, Sequence):
        return [to_value(item) for item in node.items]
    if isinstance(node, Mapping):
        return {key.text: to_value(value) for key, value in node.pairs}
    if isinstance(node, Expression):
        return node.text
    return None if node is None else node.value


def from_value(value: Value, at: Position) -> Node:
    if isinstance(value, list):
        return Sequence(at, tuple(from_value(item, at) for item in value))
    if isinstance(value, dict):
        return Mapping(at, tuple((Scalar(at, k), from_value(v, at)) for k, v in value.items()))
    return Scalar(at, value)
