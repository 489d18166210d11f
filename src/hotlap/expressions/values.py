"""The values of the expression language, and how they convert and compare."""

import math
import re
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

from hotlap.common.errors import HotlapError

Value: TypeAlias = bool | int | float | str | list[Any] | dict[str, Any] | None
T = TypeVar("T")

_DECIMAL = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|[-+]?Infinity", re.ASCII)
_RADIX = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")


class ExpressionError(HotlapError):
    """Its text starts with GitHub's own words, so that a search for them finds help."""


class CaseSensitive(dict[str, Any]):
    """An object whose keys do not ignore case, as the `env` context on Linux."""


def is_primitive(value: Value) -> bool:
    return not isinstance(value, list | dict)


def truthy(value: Value) -> bool:
    if isinstance(value, float) and math.isnan(value):
        return False
    return bool(value) or not is_primitive(value)


def parse_number(text: str) -> int | float:
    """The number that the text spells, or NaN. Whole numbers come back as int."""
    text = text.strip()
    if not text:
        return 0
    if _DECIMAL.fullmatch(text):
        number = float(text)
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    if _RADIX.fullmatch(text) and (bits := int(text, 0)) < 2**32:
        return bits - 2**32 if bits >= 2**31 else bits  # GitHub reads these as signed 32 bits.
    return math.nan


def to_number(value: Value) -> int | float:
    if isinstance(value, str):
        return parse_number(value)
    if isinstance(value, int | float):
        return value
    return 0 if value is None else math.nan


def to_text(value: Value) -> str:
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case int() | float():
            text = f"{value or 0:.15G}"
            return text.replace("INF", "Infinity").replace("NAN", "NaN")
    return "Array" if isinstance(value, list) else "Object"


def fold(text: str) -> str:
    """Upper case, letter by letter as .NET does it: "ß" does not become "SS"."""
    if text.isascii():
        return text.upper()
    return "".join(
        c if len(up := c.upper()) > 1 or up.isascii() > c.isascii() else up for c in text
    )


def equal(left: Value, right: Value) -> bool:
    if isinstance(left, str) and isinstance(right, str):
        return fold(left) == fold(right)
    if is_primitive(left) and is_primitive(right):
        return to_number(left) == to_number(right)
    return left is right


def less(left: Value, right: Value) -> bool:
    if isinstance(left, str) and isinstance(right, str):
        return fold(left) < fold(right)
    return to_number(left) < to_number(right)


def find_key(mapping: Mapping[str, object], name: str) -> str | None:
    if name in mapping:
        return name
    if isinstance(mapping, CaseSensitive):
        return None
    folded = fold(name)
    return next((key for key in mapping if fold(key) == folded), None)


def lookup(mapping: Mapping[str, T], name: str) -> T | None:
    """The value under a name, whatever its case."""
    key = find_key(mapping, name)
    return None if key is None else mapping[key]
