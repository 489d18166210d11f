"""Reads YAML as GitHub does: version 1.2 scalars, aliases, and limits on size and depth."""

import math
import re
from typing import Any, NamedTuple

import yaml

from hotlap.common.errors import Position, invalid, invisible_hint
from hotlap.expressions import parse_number
from hotlap.workflow.nodes import Mapping, Node, Scalar, Sequence

MAX_CHARACTERS = 512 * 1024
MAX_DEPTH = 50
MAX_NODES = 50_000
MAX_EXPANDED_CHARACTERS = 5 << 20

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_ENDS = (yaml.MappingEndEvent, yaml.SequenceEndEvent)
_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, bool | float | None] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
    **dict.fromkeys([".nan", ".NaN", ".NAN"], math.nan),
    **{f"{sign}.{word}": math.inf for sign in ("", "+") for word in ("inf", "Inf", "INF")},
    **{f"-.{word}": -math.inf for word in ("inf", "Inf", "INF")},
}
_NUMBER = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?|0x[\da-fA-F]+|0o[0-7]+", re.ASCII)
_TAG_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
}
_SYNTAX_HINTS = {
    "cannot start any token": "indent with spaces, not tabs, and quote a value that starts with "
    "a special character",
    "mapping values are not allowed": 'quote a value that holds ": ", or check the indentation',
    "nesting depth": f"keep it within {MAX_DEPTH} levels",
    "alphabetic or numeric character": 'quote a value that starts with "*" or "&"',
}


class _Anchor(NamedTuple):
    node: Node
    nodes: int
    characters: int
    height: int


def read_yaml(text: str, name: str) -> Node:
    if len(text) > MAX_CHARACTERS:
        limit = f"{MAX_CHARACTERS >> 10} KB"
        raise invalid(Position(name), f"the file is larger than GitHub's {limit}; split it")
    try:
        return _Reader(text, name).document()
    except yaml.MarkedYAMLError as error:
        mark, cause = error.problem_mark, error.problem or ""
        at = Position(name, mark.line + 1, mark.column + 1) if mark else Position(name)
        hints = (hint for sign, hint in _SYNTAX_HINTS.items() if sign in cause)
        fix = invisible_hint(text, at.line) or next(hints, "check the indentation and the quotes")
        raise invalid(at, f"invalid YAML: {cause}; {fix}") from None
    except yaml.YAMLError:
        found = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]|\Z", text)
        lines = text[: found.start() if found else 0].split("\n")
        at = Position(name, len(lines), len(lines[-1]) + 1)
        raise invalid(at, "invalid YAML: a control character is not allowed; remove it") from None


class _Reader:
    """Builds nodes from the parser's events, and counts them as if aliases were spelled out."""

    def __init__(self, text: str, name: str) -> None:
        self._events = _Loader(text)
        self._name = name
        self._anchors: dict[str, _Anchor] = {}
        self._nodes = self._characters = self._deepest = 0

    def document(self) -> Node:
        self._events.get_event()
        if not isinstance(self._events.get_event(), yaml.DocumentStartEvent):
            return Scalar(Position(self._name), None)
        root = self._node(self._events.get_event(), 0)
        self._events.get_event()
        if isinstance(event := self._events.get_event(), yaml.DocumentStartEvent):
            raise invalid(self._position(event), 'a second YAML document starts; remove its "---"')
        return root

    def _node(self, event: Any, depth: int) -> Node:
        at = self._position(event)
        if type(event) is yaml.AliasEvent:
            return self._alias(event.anchor or "", at, depth)
        return self._anchored(event, at, depth) if event.anchor else self._plain(event, at, depth)

    def _plain(self, event: Any, at: Position, depth: int) -> Node:
        if isinstance(event, yaml.ScalarEvent):
            self._count(at, 1, len(event.value), depth)
            return Scalar(at, _scalar(event, at))
        self._count(at, 2, 0, depth + 1)
        return self._collection(event, at, depth + 1)

    def _anchored(self, event: Any, at: Position, depth: int) -> Node:
        nodes, characters, deepest = self._nodes, self._characters, self._deepest
        self._deepest = depth
        node = self._plain(event, at, depth)
        self._anchors[event.anchor] = _Anchor(
            node, self._nodes - nodes, self._characters - characters, self._deepest - depth
        )
        self._deepest = max(self._deepest, deepest)
        return node

    def _collection(self, start: Any, at: Position, depth: int) -> Node:
        items, next_event = [], self._events.get_event
        while type(event := next_event()) not in _ENDS:
            items.append(self._node(event, depth))
        if isinstance(start, yaml.SequenceStartEvent):
            return Sequence(at, tuple(items))
        return Mapping(at, tuple(zip(map(_key, items[::2]), items[1::2], strict=True)))

    def _alias(self, name: str, at: Position, depth: int) -> Node:
        if name not in self._anchors:
            fix = f'define "&{name}" before it, or quote a value that starts with "*"'
            raise invalid(at, f'the alias "*{name}" has no anchor; {fix}')
        anchor = self._anchors[name]
        self._count(at, anchor.nodes, anchor.characters, depth + anchor.height)
        return anchor.node

    def _count(self, at: Position, nodes: int, characters: int, depth: int) -> None:
        self._nodes += nodes
        self._characters += characters
        if depth > self._deepest:
            self._deepest = depth
        if depth > MAX_DEPTH:
            raise invalid(at, f"the YAML is nested deeper than {MAX_DEPTH} levels; flatten it")
        if self._nodes > MAX_NODES or self._characters > MAX_EXPANDED_CHARACTERS:
            raise invalid(at, "the YAML is too large once its aliases are expanded; split it")

    def _position(self, event: Any) -> Position:
        mark = event.start_mark
        return Position(self._name, mark.line + 1, mark.column + 1)


def _key(node: Node) -> Scalar:
    if not isinstance(node, Scalar):
        raise invalid(node.at, "a key must be plain text; quote it, or write ${{ }} with its $")
    return node


def _scalar(event: yaml.ScalarEvent, at: Position) -> bool | int | float | str | None:
    text: str = event.value
    tag = event.tag and event.tag.removeprefix(_TAG)
    if tag == "str" or (event.style and not tag):
        return text
    value = _WORDS.get(text, text)
    is_number = text[:1] in "+-.0123456789" and _NUMBER.fullmatch(text)
    if is_number and math.isnan(value := parse_number(text)):
        raise invalid(at, f"the number {text[:40]} is out of range; quote it")
    if tag and tag not in _TAG_TYPES:
        raise invalid(
            at, f'"{tag}" is read as an unknown YAML tag; quote a value that starts with !'
        )
    if tag and (event.style or type(value) not in _TAG_TYPES[tag]):
        raise invalid(at, f'"{text}" is not a plain !!{tag}; remove the tag or correct the value')
    return value
