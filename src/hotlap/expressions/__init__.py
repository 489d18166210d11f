"""GitHub's `${{ }}` language. Pure."""

from hotlap.expressions.evaluator import Scope, evaluate
from hotlap.expressions.parser import Context, Index, Literal, Operation, Vocabulary, parse, walk
from hotlap.expressions.values import (
    CaseSensitive,
    ExpressionError,
    Value,
    equal,
    lookup,
    parse_number,
    to_text,
    truthy,
)

__all__ = [
    "CaseSensitive",
    "Context",
    "ExpressionError",
    "Index",
    "Literal",
    "Operation",
    "Scope",
    "Value",
    "Vocabulary",
    "equal",
    "evaluate",
    "lookup",
    "parse",
    "parse_number",
    "to_text",
    "truthy",
    "walk",
]
