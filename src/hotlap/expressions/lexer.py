"""Splits an expression into tokens."""

import math
import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from hotlap.expressions.values import parse_number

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


class ExpressionToken(Struct, frozen=True, gc=False):
    kind: Literal["literal", "name", "symbol", "bad", "end"]
    text: str
    offset: int
    value: int | float | str | None = None


def tokenize(source: str) -> Iterator[ExpressionToken]:
    offset, after_operand = 0, False
    # A dot starts a number only where an operand can start.
    while match := (after_operand and _DOT.match(source, offset)) or _TOKEN.search(source, offset):
        token = (
            _classify(match)
            if match.re is _TOKEN
            else ExpressionToken("symbol", ".", match.end() - 1)
        )
        yield token
        offset = token.offset + len(token.text)
        after_operand = token.kind != "symbol" or token.text in (")", "]", "*", ".")
    yield ExpressionToken("end", "", len(source))


def _classify(match: re.Match[str]) -> ExpressionToken:
    text, offset = match[0], match.start()
    if match.lastgroup == "string":
        return ExpressionToken("literal", text, offset, text[1:-1].replace("''", "'"))
    if match.lastgroup == "symbol":
        return ExpressionToken("symbol", text, offset)
    if match.lastgroup == "number" and not math.isnan(number := parse_number(text)):
        return ExpressionToken("literal", text, offset, number)
    return ExpressionToken("name" if _NAME.fullmatch(text) else "bad", text, offset)
