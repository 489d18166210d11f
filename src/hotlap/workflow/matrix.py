"""Expands `strategy` into the combinations that a job runs with."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from hotlap.common.errors import Problems, invalid, suggest
from hotlap.expressions import Scope, Value, equal, lookup, to_text
from hotlap.workflow import nodes
from hotlap.workflow.schema import STRATEGY
from hotlap.workflow.templates import render, render_number

MAX_JOBS = 256
_MAX_COMPARISONS = 300_000  # bounds the time that a huge, mostly excluded matrix can take

Values = dict[str, Any]


class Combination(Struct, frozen=True):
    values: Values | None = None  # None without a matrix
    label: str = ""  # what GitHub puts in brackets after the job's name


class Strategy(Struct, frozen=True):
    combinations: tuple[Combination, ...] = (Combination(),)
    fail_fast: bool = True
    max_parallel: int = 1

    def context(self, index: int) -> Values:
        return {
            "fail-fast": self.fail_fast,
            "job-index": index,
            "job-total": len(self.combinations),
            "max-parallel": self.max_parallel,
        }


def check_strategy(node: nodes.Node | None, problems: Problems) -> None:
    """Reports what is wrong already, before any expression has a value."""
    matrix = nodes.field(node, "matrix")
    if isinstance(matrix, nodes.Mapping):
        with problems:
            _check_matrix(matrix)
            if nodes.is_literal(matrix):
                _combinations(matrix)


def render_strategy(
    node: nodes.Node | None, scope: Scope, more: nodes.Node | None = None
) -> Strategy:
    """`more` has lists of values to add to the matrix."""
    if node is None:
        return Strategy()
    rendered = render(node, STRATEGY, scope)
    combinations = Strategy().combinations
    if isinstance(matrix := nodes.field(rendered, "matrix"), nodes.Mapping):
        for key, values in nodes.entries(more):
            matrix = with_values(matrix, key, values)
        _check_matrix(matrix)
        combinations = _combinations(matrix) or combinations
    fail_fast = nodes.field(rendered, "fail-fast")
    limit = render_number(nodes.field(rendered, "max-parallel"), scope) or 0
    max_parallel = int(limit) if 1 <= limit < math.inf else len(combinations)
    return Strategy(combinations, fail_fast is None or nodes.is_true(fail_fast), max_parallel)


def with_values(matrix: nodes.Mapping, key: nodes.Scalar, values: nodes.Node) -> nodes.Mapping:
    """With those of the values that the key lacks. Only `include` and `exclude` may be new keys."""
    pairs, name = list(matrix.pairs), key.text.lower()
    if name in ("include", "exclude") and nodes.field(matrix, name) is None:
        pairs.append((key, nodes.Sequence(key.at, ())))
    for index, (own, old) in enumerate(pairs):
        if own.text.lower() == name:
            added = lacked(old, map(nodes.to_value, _items(values)))
            longer = (*_items(old), *(nodes.from_value(value, key.at) for value in added))
            pairs[index] = (own, nodes.Sequence(key.at, longer))
    return nodes.Mapping(matrix.at, tuple(pairs))


def lacked(vector: nodes.Node | None, values: Iterable[Value]) -> list[Value]:
    known = [describe_value(nodes.to_value(item)) for item in _items(vector)] if vector else []
    return [value for value in values if describe_value(value) not in known]


def _items(node: nodes.Node) -> tuple[nodes.Node, ...]:
    """An expression that gives a list is spliced into the list that holds it."""
    return node.items if isinstance(node, nodes.Sequence) else (node,)


def describe_value(value: Value) -> str:
    if isinstance(value, dict):
        return f"({', '.join(f'{key}: {describe_value(item)}' for key, item in value.items())})"
    return (
        f"[{', '.join(map(describe_value, value))}]" if isinstance(value, list) else to_text(value)
    )


def _check_matrix(matrix: nodes.Mapping) -> None:
    problems = Problems()
    vectors = {key.text: value for key, value in matrix.pairs}
    include, exclude = vectors.pop("include", None), vectors.pop("exclude", None)
    for name, vector in vectors.items():
        if isinstance(vector, nodes.Sequence) and not vector.items:
            problems.error(vector.at, f'the matrix key "{name}" has no values; give it one')
    if not vectors and (include is None or nodes.to_value(include) == []):
        problems.error(matrix.at, 'the matrix is empty; give it a key with values, or "include"')
    for entry in (*_filters(include), *_filters(exclude)):
        if not entry.pairs:
            problems.error(entry.at, "this entry of the matrix is empty; remove it")
    names = {name.lower() for name in vectors}
    excluded = [key for entry in _filters(exclude) for key, _ in nodes.entries(entry)]
    unknown = [key for key in excluded if key.text.lower() not in names]
    for key in unknown[:20] if nodes.is_literal(matrix) else ():
        hint = suggest(key.text, vectors)
        problems.error(key.at, f'"{key.text}" is excluded but is not a matrix key{hint}')
    problems.raise_errors()


def _filters(node: nodes.Node | None) -> list[nodes.Mapping]:
    items = node.items if isinstance(node, nodes.Sequence) else ()
    return [item for item in items if isinstance(item, nodes.Mapping)]


def _combinations(matrix: nodes.Mapping) -> tuple[Combination, ...]:
    lists = {k.text: nodes.to_value(v) for k, v in nodes.entries(matrix)}
    vectors = {name: values for name, values in lists.items() if isinstance(values, list)}
    includes = [entry for entry in vectors.pop("include", []) if isinstance(entry, dict)]
    excludes = [entry for entry in vectors.pop("exclude", []) if isinstance(entry, dict)]
    size = math.prod(map(len, vectors.values())) if vectors else 0
    too_many = invalid(matrix.at, f"the matrix makes more than {MAX_JOBS} jobs; split the job")
    if size > MAX_JOBS and size * sum(map(len, excludes)) > _MAX_COMPARISONS:
        raise too_many
    product = itertools.product(*vectors.values()) if vectors else ()
    crossed = (dict(zip(vectors, chosen, strict=True)) for chosen in product)
    kept = (values for values in crossed if not any(_matches(values, e) for e in excludes))
    originals = list(itertools.islice(kept, MAX_JOBS + 1))
    if len(originals) > MAX_JOBS or len(originals) * len(includes) > _MAX_COMPARISONS:
        raise too_many
    combinations = _with_includes(originals, includes, vectors)
    if len(combinations) > MAX_JOBS:
        raise too_many
    return combinations


def _with_includes(
    originals: list[Values], includes: list[Values], vectors: Values
) -> tuple[Combination, ...]:
    """An entry extends each original that it does not contradict, or else stands by itself."""
    names = {name.lower() for name in vectors}
    extended = [dict(values) for values in originals]
    added = []
    for entry in includes:
        fixed = {key: value for key, value in entry.items() if key.lower() in names}
        extra = {key: value for key, value in entry.items() if key not in fixed}
        targets = [values for values in extended if _matches(values, fixed)]
        for values in targets:
            values.update(extra)
        if not targets:
            added.append(fixed | extra)
    labels = (", ".join(_leaves(values)) for values in originals + added)
    return tuple(map(Combination, extended + added, labels))


def _matches(value: Value, wanted: Value) -> bool:
    """Whether every leaf of `wanted` equals the leaf at the same path in `value`."""
    if isinstance(wanted, dict):
        known = value if isinstance(value, dict) else {}
        return all(_matches(lookup(known, key), part) for key, part in wanted.items())
    if isinstance(wanted, list):
        items = itertools.chain(value if isinstance(value, list) else (), itertools.repeat(None))
        return all(map(_matches, items, wanted))
    return equal(value, wanted)


def _leaves(value: Value) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif text := to_text(value):
        yield text
