"""The tree that an expression parses to."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct


class Literal(Struct, frozen=True):
    value: bool | int | float | str | None


class Context(Struct, frozen=True):
    name: str  # in lower case


class Index(Struct, frozen=True):
    """`target.key` or `target[key]`. No key means `*`."""

    target: Tree
    key: Tree | None


class Operation(Struct, frozen=True):
    """A function, named in lower case, or an operator."""

    name: str
    arguments: tuple[Tree, ...]


Tree = Literal | Context | Index | Operation


def children(tree: Tree) -> tuple[Tree, ...]:
    if isinstance(tree, Index):
        return (tree.target,) if tree.key is None else (tree.target, tree.key)
    return tree.arguments if isinstance(tree, Operation) else ()


def walk(tree: Tree) -> Iterator[Tree]:
    yield tree
    for child in children(tree):
        yield from walk(child)
