"""Evaluates an expression against contexts."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from hotlap.expressions import values
from hotlap.expressions.functions import FUNCTIONS, TEXT_BUILDERS, bounded_text, members
from hotlap.expressions.parser import Context, Index, Literal, Operation, Tree, Vocabulary, parse


class _Filtered(list[values.Value]):
    """What `*` gives: an array that passes each further index on to its items."""


class Scope(Struct, frozen=True):
    """The contexts and extra functions that expressions see at one point of a run."""

    contexts: Mapping[str, Any]
    functions: Mapping[str, Callable[..., values.Value]] = {}
    max_bytes: int = 10 << 20  # GitHub's limit inside a workflow

    def evaluate(self, source: str) -> values.Value:
        return self._value(parse(source), self.max_bytes)

    def extended(self, **contexts: Any) -> "Scope":
        return Scope({**self.contexts, **contexts}, self.functions, self.max_bytes)

    def _value(self, tree: Tree, room: int) -> values.Value:
        match tree:
            case Literal():
                return tree.value
            case Context():
                return values.lookup(self.contexts, tree.name)
            case Index():
                return self._index(tree, room)
            case Operation(name="&&" | "||"):
                return self._short_circuit(tree, room)
            case Operation(name="case"):
                return self._case(tree.arguments, room)
        return self._call(tree, room)

    def _index(self, tree: Index, room: int) -> values.Value:
        target = self._value(tree.target, room)
        parents = target if isinstance(target, _Filtered) else [target]
        if tree.key is None:
            return _Filtered(member for parent in parents for member in members(parent))
        key = self._value(tree.key, room)
        found = [child for parent in parents for child in _child(parent, key)]
        return _Filtered(found) if isinstance(target, _Filtered) else next(iter(found), None)

    def _short_circuit(self, tree: Operation, room: int) -> values.Value:
        for argument in tree.arguments:
            value = self._value(argument, room)
            if values.truthy(value) == (tree.name == "||"):
                break
        return value

    def _case(self, arguments: tuple[Tree, ...], room: int) -> values.Value:
        for predicate, result in zip(arguments[::2], arguments[1::2], strict=False):
            chosen = self._value(predicate, room)
            if not isinstance(chosen, bool):
                raise values.ExpressionError(
                    "case predicate must evaluate to a boolean value; add !!"
                )
            if chosen:
                return self._value(result, room)
        return self._value(arguments[-1], room)

    def _call(self, tree: Operation, room: int) -> values.Value:
        arguments = []
        for argument in tree.arguments:
            arguments.append(value := self._value(argument, room))
            if isinstance(argument, Operation) and isinstance(value, str):
                room -= 2 * len(value)  # Text that was built stays in memory until the call ends.
        if tree.name in TEXT_BUILDERS:
            return bounded_text(TEXT_BUILDERS[tree.name](*arguments), room)
        function = FUNCTIONS.get(tree.name) or self.functions.get(tree.name)
        if function is None:
            raise values.ExpressionError(
                f"Unrecognized function: '{tree.name}'; it is not available here"
            )
        return function(*arguments)


def _child(parent: values.Value, key: values.Value) -> list[values.Value]:
    """The one child under the key, or none: a filter tells a missing child from a null one."""
    if isinstance(parent, dict) and values.is_primitive(key):
        name = values.find_key(parent, values.to_text(key))
        return [] if name is None else [parent[name]]
    if isinstance(parent, list) and 0 <= (position := values.to_number(key)) < len(parent):
        return [parent[int(position)]]
    return []


def evaluate(
    expression: str,
    contexts: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., values.Value]] | None = None,
) -> values.Value:
    """The value of an expression, written without `${{ }}`. Plain Python values go in and out."""
    contexts = contexts or {}
    extra = {name.lower(): function for name, function in (functions or {}).items()}
    names = frozenset(name.lower() for name in contexts)
    parse(expression, Vocabulary(names, frozenset((name, 0, 255) for name in extra)))
    value = Scope(contexts, extra, max_bytes=1 << 20).evaluate(expression)
    return list(value) if isinstance(value, _Filtered) else value
