"""Finds the values of contexts that expressions name, without evaluating them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from hotlap.expressions import lookup

_CONTEXTS = "github|vars|matrix|strategy|needs|inputs|secrets|runner|job|steps"
_PATH = re.compile(rf"(?<![\w.-])(?:{_CONTEXTS})(?![\w-])(?:\.[a-z_][\w-]*)*")
_FIRST_NAME = re.compile(r"(?<![\w.-])[a-z_][\w-]*")
_STRING = re.compile(r"'[^']*'")


def named_contexts(*parts: object) -> list[str]:
    """Paths such as `matrix.python`, in nodes, steps or actions. One that is indexed ends there."""
    return sorted(_outside_strings(_PATH, parts))


def first_names(*parts: object) -> set[str]:
    """Those of contexts and functions, and not of properties."""
    return _outside_strings(_FIRST_NAME, parts)


def expression_sources(*parts: object) -> Iterator[str]:
    return _expressions(msgspec.to_builtins(parts))


def value_at(contexts: Mapping[str, Any], path: str) -> Any:
    value: Any = contexts
    for name in path.split("."):
        value = lookup(value, name) if isinstance(value, dict) else value
    return value


def _outside_strings(pattern: re.Pattern[str], parts: object) -> set[str]:
    sources = (_STRING.sub("''", one).lower() for one in expression_sources(parts))
    return {found for one in sources for found in pattern.findall(one)}


def _expressions(plain: Any) -> Iterator[str]:
    if isinstance(plain, dict) and plain.get("type") == "Expression":
        yield plain["source"]
    elif isinstance(plain, dict | list | tuple):
        for item in plain.values() if isinstance(plain, dict) else plain:
            yield from _expressions(item)
