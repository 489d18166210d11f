"""Declares the inputs of dispatched and called workflows, and gives them typed values."""

import math
from collections.abc import Mapping

from hotlap.common.errors import Problems, invalid, suggest
from hotlap.expressions import Scope, Value, lookup, parse_number
from hotlap.workflow.model import Input
from hotlap.workflow.nodes import Node, Scalar, entries, field, is_true, scalars, text_of, to_value
from hotlap.workflow.shapes import FLAG, NUMBER, TEXT, Checker, Shape
from hotlap.workflow.templates import render

_UNSET: dict[str, Value] = {"boolean": False, "number": 0}


def shape_of(declared: Input) -> Shape:
    return {"boolean": FLAG, "number": NUMBER}.get(declared.type, TEXT)


def build_inputs(
    node: Node | None, problems: Problems, *, typed_defaults: bool
) -> dict[str, Input]:
    inputs = {}
    for key, body in entries(node):
        inputs[key.text] = declared = Input(
            at=key.at,
            type=text_of(field(body, "type")) or "string",
            required=is_true(field(body, "required")),
            default=field(body, "default"),
            options=tuple(option.text for option in scalars(field(body, "options"))),
            description=text_of(field(body, "description")),
        )
        if typed_defaults and isinstance(declared.default, Scalar):
            # GitHub refuses such a default only when the workflow is called.
            mistakes = Problems()
            Checker(mistakes, evaluated=True).check(declared.default, shape_of(declared))
            for mistake in mistakes.found:
                problems.warn(mistake.at, mistake.message)
    return inputs


def passed_inputs(
    declared: Mapping[str, Input], passed: Node | None, caller: Scope
) -> dict[str, Value]:
    """The `inputs` context of a called workflow."""
    given = {key.text: value for key, value in entries(passed)}
    values = {}
    for name, one in declared.items():
        node = lookup(given, name) or one.default
        rendered = node and render(node, shape_of(one), caller)
        values[name] = to_value(rendered) if rendered else _UNSET.get(one.type, "")
    return values


def typed_inputs(
    declared: Mapping[str, Input], given: Mapping[str, str], scope: Scope, problems: Problems
) -> dict[str, Value]:
    """The `inputs` context of a workflow that is started by hand, from text."""
    values = {}
    for name, one in declared.items():
        text, values[name] = lookup(given, name), _UNSET.get(one.type, "")
        with problems:
            if one.default and (text is None or (not text and one.type == "number")):
                text = text_of(render(one.default, TEXT, scope))
            values[name] = _typed(name, one, text)
    return values


def _typed(name: str, declared: Input, text: str | None) -> Value:
    if text is None and declared.required:
        raise invalid(declared.at, f'the input "{name}" is required; pass --input {name}=VALUE')
    if not text:
        return _UNSET.get(declared.type, "")
    wrong = f'the input "{name}" cannot be "{text}"'
    if declared.type == "boolean":
        if text.lower() not in ("true", "false"):
            raise invalid(declared.at, f"{wrong}; pass true or false")
        return text.lower() == "true"
    if declared.type == "number":
        if math.isnan(number := parse_number(text)):
            raise invalid(declared.at, f"{wrong}; pass a number")
        return number
    if declared.type == "choice" and text not in declared.options:
        raise invalid(declared.at, wrong + suggest(text, declared.options))
    return text
