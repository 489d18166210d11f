"""Turns text with `${{ }}` in it into one expression, as GitHub does."""

import re

from hotlap.expressions import ExpressionError, Literal, Operation, Vocabulary, parse, walk
from hotlap.workflow.nodes import Expression, Scalar

INSERT = "insert"  # `${{ insert }}: MAPPING` merges a mapping into its parent

# An atomic group, since early releases of Python 3.11 get a possessive repeat of a group wrong.
_BODY = re.compile(r"((?>(?:[^'}]++|'[^']*+'|\}(?!\}))*))\}\}")
_STATUS_FUNCTIONS = {"always", "cancelled", "failure", "success"}


def interpolate(scalar: Scalar, vocabulary: Vocabulary | None) -> Scalar | Expression:
    """No vocabulary means that expressions are not allowed here."""
    text = scalar.value
    if not isinstance(text, str) or "${{" not in text:
        return scalar
    literals, sources = _split(text)
    if len(sources) == 1 and not any(literals):
        source = sources[0]
        if source.startswith("'") and isinstance(tree := parse(source), Literal):
            return Scalar(scalar.at, tree.value)
    else:
        source = _as_format(literals, sources)
    if vocabulary is None:
        raise ExpressionError("an expression is not allowed in this key; write the value out")
    if source != INSERT:
        for part in (*sources, source):
            parse(part, vocabulary)
    return Expression(scalar.at, source, text)


def as_condition(node: Scalar | Expression, vocabulary: Vocabulary) -> Expression:
    """An `if`, which needs no `${{ }}` and implies success() unless it has a status function."""
    source = node.source if isinstance(node, Expression) else node.text
    if not source.strip():
        return Expression(node.at, "success()", "success()")
    calls = {part.name for part in walk(parse(source, vocabulary)) if isinstance(part, Operation)}
    whole = source if calls & _STATUS_FUNCTIONS else f"success() && ({source})"
    return Expression(node.at, whole, node.text)


def _split(text: str) -> tuple[list[str], list[str]]:
    """The expressions in the text, and the literal pieces around them."""
    literals, sources, offset = [], [], 0
    while (start := text.find("${{", offset)) >= 0:
        body = _BODY.match(text, start + 3)
        if body is None:
            raise ExpressionError("the expression is not closed; end it with }} and check quotes")
        if not body[1].strip():
            raise ExpressionError("the expression is empty; fill it in or remove ${{ }}")
        literals.append(text[offset:start])
        sources.append(body[1].strip())
        offset = body.end()
    return [*literals, text[offset:]], sources


def _as_format(literals: list[str], sources: list[str]) -> str:
    if INSERT in sources:
        raise ExpressionError("${{ insert }} must be a whole key; remove the text around it")
    escaped = [piece.replace("'", "''").replace("{", "{{").replace("}", "}}") for piece in literals]
    pattern = "".join(f"{piece}{{{index}}}" for index, piece in enumerate(escaped[:-1]))
    return f"format('{pattern}{escaped[-1]}', {', '.join(sources)})"
