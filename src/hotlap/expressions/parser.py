"""Parses an expression into a tree, and checks the names in it."""

from __future__ import annotations

import math
import re
import typing
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from hotlap.common.errors import suggest
from hotlap.expressions.values import ExpressionError, parse_number

MAX_LENGTH = 21_000
MAX_DEPTH = 50
# Brackets add no depth to the tree, but they do to this parser's stack.
_MAX_NESTING = 150

_NOT_BOUNDARY = r"[^\s()\[\],.!<>=&|]"
_TOKEN = re.compile(
    rf"""(?P<string>'(?:[^']++|'')*+')
       | (?P<unclosed>'.*)
       | (?P<symbol>[!<>=]=|&&|\|\||[!<>()\[\],*])
       | (?P<number>[-+0-9.](?:{_NOT_BOUNDARY}|\.)*)
       | (?P<word>\S{_NOT_BOUNDARY}*)""",
    re.VERBOSE | re.DOTALL,
)
_DOT = re.compile(r"\s*\.")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_KEYWORDS = {"null": None, "true": True, "false": False, "NaN": math.nan, "Infinity": math.inf}
_PRECEDENCE = {"||": 1, "&&": 2, "==": 3, "!=": 3, "<": 4, "<=": 4, ">": 4, ">=": 4}
_UNARY = 5
_ARITIES = {
    "case": (3, 255),
    "contains": (2, 2),
    "endswith": (2, 2),
    "format": (1, 255),
    "fromjson": (1, 1),
    "join": (1, 2),
    "startswith": (2, 2),
    "tojson": (1, 1),
}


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


class Vocabulary(Struct, frozen=True):
    """The contexts, and the functions beyond the standard ones, that an expression may use."""

    contexts: frozenset[str] = frozenset()
    functions: frozenset[tuple[str, int, int]] = frozenset()  # name, fewest and most arguments

    def __or__(self, other: Vocabulary) -> Vocabulary:
        return Vocabulary(self.contexts | other.contexts, self.functions | other.functions)


@lru_cache(maxsize=4096)
def parse(source: str, vocabulary: Vocabulary | None = None) -> Tree:
    """The expression's tree. Without a vocabulary, any name will do."""
    if len(source) > MAX_LENGTH:
        raise ExpressionError(f"Exceeded max expression length {MAX_LENGTH}; shorten it")
    tree = _Parser(source, vocabulary).whole()
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in children(node)]
        if not level:
            return tree
    raise _too_deep()


def _too_deep() -> ExpressionError:
    return ExpressionError(f"Exceeded max expression depth {MAX_DEPTH}; split it into parts")


class _Token(Struct, frozen=True, gc=False):
    kind: typing.Literal["literal", "name", "symbol", "bad", "end"]
    text: str
    offset: int
    value: int | float | str | None = None


def _tokenize(source: str) -> Iterator[_Token]:
    offset, after_operand = 0, False
    # A dot starts a number only where an operand can start.
    while match := (after_operand and _DOT.match(source, offset)) or _TOKEN.search(source, offset):
        token = _classify(match) if match.re is _TOKEN else _Token("symbol", ".", match.end() - 1)
        yield token
        offset = token.offset + len(token.text)
        after_operand = token.kind != "symbol" or token.text in (")", "]", "*", ".")
    yield _Token("end", "", len(source))


def _classify(match: re.Match[str]) -> _Token:
    text, offset = match[0], match.start()
    if match.lastgroup == "string":
        return _Token("literal", text, offset, text[1:-1].replace("''", "'"))
    if match.lastgroup == "symbol":
        return _Token("symbol", text, offset)
    if match.lastgroup == "number" and not math.isnan(number := parse_number(text)):
        return _Token("literal", text, offset, number)
    return _Token("name" if _NAME.fullmatch(text) else "bad", text, offset)


class _Parser:
    def __init__(self, source: str, vocabulary: Vocabulary | None) -> None:
        self._source = source
        self._vocabulary = vocabulary
        self._tokens = _tokenize(source)
        self._last = self._next = next(self._tokens)
        self._nesting = 0

    def whole(self) -> Tree:
        if self._next.kind == "end":
            return Literal(None)
        tree = self._expression()
        if self._next.text:
            raise self._unexpected()
        return tree

    def _expression(self, least_precedence: int = 1) -> Tree:
        self._nesting += 1
        if self._nesting > _MAX_NESTING:
            raise _too_deep()
        tree = Operation("!", (self._expression(_UNARY),)) if self._take("!") else self._operand()
        while (precedence := _PRECEDENCE.get(self._next.text, 0)) >= least_precedence:
            operator = self._advance().text
            tree = _combine(operator, tree, self._expression(precedence + 1))
        self._nesting -= 1
        return tree

    def _operand(self) -> Tree:
        if self._next.kind == "literal":
            return Literal(self._advance().value)
        if self._next.text in _KEYWORDS:
            return Literal(_KEYWORDS[self._advance().text])
        if self._take("("):
            tree = self._expression()
            self._expect(")")
        else:
            name = self._name()
            tree = self._call(name) if self._take("(") else self._context(name)
        return self._indexes(tree)

    def _indexes(self, tree: Tree) -> Tree:
        while True:
            if self._take("."):
                tree = Index(tree, None if self._take("*") else Literal(self._name().text))
            elif self._take("["):
                tree = Index(tree, None if self._take("*") else self._expression())
                self._expect("]")
            else:
                return tree

    def _context(self, token: _Token) -> Context:
        name = token.text.lower()
        if self._vocabulary and name not in self._vocabulary.contexts:
            hint = suggest(name, sorted(self._vocabulary.contexts)) or "; quote text as 'text'"
            raise self._error("Unrecognized named-value", token, hint)
        return Context(name)

    def _call(self, token: _Token) -> Operation:
        fewest, most = self._arity(token)
        arguments: list[Tree] = []
        while not self._take(")"):
            if arguments:
                self._expect(",")
            arguments.append(self._expression())
        if len(arguments) < fewest:
            raise self._error("Too few parameters supplied", token, f"; it needs {fewest}")
        if len(arguments) > most:
            raise self._error("Too many parameters supplied", token, f"; it takes {most}")
        if token.text.lower() == "case" and len(arguments) % 2 == 0:
            what = "Even number of parameters supplied, requires an odd number of parameters"
            raise self._error(what, token, "; end with a default value")
        return Operation(token.text.lower(), tuple(arguments))

    def _arity(self, token: _Token) -> tuple[int, int]:
        name = token.text.lower()
        if name in _ARITIES or self._vocabulary is None:
            return _ARITIES.get(name, (0, 255))
        extra = {known: (fewest, most) for known, fewest, most in self._vocabulary.functions}
        if name not in extra:
            hint = suggest(name, sorted(_ARITIES | extra))
            raise self._error("Unrecognized function", token, hint)
        return extra[name]

    def _name(self) -> _Token:
        if self._next.kind != "name":
            raise self._unexpected()
        return self._advance()

    def _advance(self) -> _Token:
        self._last, self._next = self._next, next(self._tokens)
        return self._last

    def _take(self, symbol: str) -> bool:
        found = self._next.text == symbol
        if found:
            self._advance()
        return found

    def _expect(self, symbol: str) -> None:
        if not self._take(symbol):
            raise self._unexpected()

    def _unexpected(self) -> ExpressionError:
        if self._next.kind == "end":
            return self._error("Unexpected end of expression", self._last, "; complete it")
        hints = {'"': "; text takes single quotes", "'": "; check the quotes", "=": "; use =="}
        return self._error("Unexpected symbol", self._next, hints.get(self._next.text[0], ""))

    def _error(self, what: str, token: _Token, hint: str) -> ExpressionError:
        place = f"Located at position {token.offset + 1} within expression: {self._source}"
        return ExpressionError(f"{what}: '{token.text}'. {place}{hint}")


def _combine(operator: str, left: Tree, right: Tree) -> Operation:
    """Chains of && and of || are flat, so that they do not count against the depth limit."""
    operands: list[Tree] = []
    for side in (left, right):
        if operator in ("&&", "||") and isinstance(side, Operation) and side.name == operator:
            operands += side.arguments
        else:
            operands.append(side)
    return Operation(operator, tuple(operands))
