"""The operators and standard functions that evaluate all their arguments."""

import json
import re
from collections.abc import Callable, Iterable, Iterator

from hotlap.expressions import values

# Most runs use none of these, so they are compiled on first use.
_PLACEHOLDER = r"\{\{|\}\}|\{([0-9]{1,3})(?::([^}]*))?\}(?=(?>(?:\}\})*)(?!\}))|[{}]|[^{}]+"
_LOOSE_JSON = r"""(?xs)
        (?P<keep>"(?:[^"\\]|\\.)*"?)
      | '(?P<single>(?:[^'\\]|\\.)*)'?
      | (?P<word>[A-Za-z_$][\w$]*+)(?P<colon>\s*+:)?
      | /\*.*?(?:\*/|\Z) | //[^\n]* | ,(?=\s*+[\]}])"""
_ESCAPE = r"(?i)\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>\\ud[89a-f][0-9a-f]{2})|\\."
_MAX_JSON_DEPTH = 64


def bounded_text(pieces: Iterable[str], max_bytes: int) -> str:
    """Joins the pieces, but stops as soon as they pass the limit, counted in UTF-16."""
    kept, size = [], 0
    for piece in pieces:
        size += 2 * len(piece)
        if size > max_bytes:
            raise values.ExpressionError("The maximum allowed memory size was exceeded; use a file")
        kept.append(piece)
    return "".join(kept)


def _format(pattern: values.Value, *arguments: values.Value) -> Iterator[str]:
    text = values.to_text(pattern)
    for match in re.finditer(_PLACEHOLDER, text):
        if match[0] in ("{", "}") or match[2]:
            raise values.ExpressionError(
                f"The following format string is invalid: {text}; write a brace as {{{{ or }}}}"
            )
        if match[1] is None:
            yield match[0][0] if match[0] in ("{{", "}}") else match[0]
        elif int(match[1]) < len(arguments):
            yield values.to_text(arguments[int(match[1])])
        else:
            raise values.ExpressionError(
                f"The following format string references more arguments than were supplied: {text}"
            )


def _join(items: values.Value, separator: values.Value = ",") -> Iterator[str]:
    if isinstance(items, list):
        between = values.to_text(separator) if values.is_primitive(separator) else ","
        for position, item in enumerate(items):
            yield between + values.to_text(item) if position else values.to_text(item)
    elif values.is_primitive(items):
        yield values.to_text(items)


def _to_json(value: values.Value, indent: str = "\n") -> Iterator[str]:
    if isinstance(value, list | dict):
        opening, closing = "[]" if isinstance(value, list) else "{}"
        yield opening
        for position, item in enumerate(value):
            yield f"{',' if position else ''}{indent}  "
            if isinstance(value, dict):
                yield f"{json.dumps(item, ensure_ascii=False)}: "
            yield from _to_json(value[item] if isinstance(value, dict) else item, indent + "  ")
        yield indent + closing if value else closing
    elif value is None or isinstance(value, str):
        yield json.dumps(value, ensure_ascii=False)
    else:
        yield values.to_text(value)


def _from_json(source: values.Value) -> values.Value:
    # GitHub's reader also takes single quotes, bare keys, comments and trailing commas, and
    # workflows that print a Python list as their matrix rely on that.
    text = re.sub(_LOOSE_JSON, _strict_json, values.to_text(source))
    # Half of a surrogate pair is no character, and could not be stored or printed.
    text = re.sub(_ESCAPE, lambda escape: "\ufffd" if escape["half"] else escape[0], text)
    try:
        value: values.Value = json.loads(
            text, parse_int=values.parse_number, parse_float=values.parse_number, strict=False
        )
    except (ValueError, RecursionError) as error:
        cause = error if text.strip() else "the text is empty; give it a default with ||"
        raise values.ExpressionError(f"Error parsing fromJson: {cause}") from None
    level = [value]
    for _ in range(_MAX_JSON_DEPTH + 1):
        level = [child for item in level for child in members(item)]
    if level:
        raise values.ExpressionError(
            f"Error parsing fromJson: deeper than {_MAX_JSON_DEPTH} levels"
        )
    return value


def _strict_json(match: re.Match[str]) -> str:
    if match["single"] is not None:
        swaps = {"\\'": "'", '"': '\\"'}
        inner = re.sub(r'\\.|"', lambda found: swaps.get(found[0], found[0]), match["single"])
        return f'"{inner}"'
    if match["colon"]:
        return f'"{match["word"]}":'
    return match["keep"] or match["word"] or ""


def members(value: values.Value) -> list[values.Value]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []


def _on_text(test: Callable[[str, str], bool]) -> Callable[[values.Value, values.Value], bool]:
    def apply(left: values.Value, right: values.Value) -> bool:
        comparable = values.is_primitive(left) and values.is_primitive(right)
        return comparable and test(
            values.fold(values.to_text(left)), values.fold(values.to_text(right))
        )

    return apply


def _contains(haystack: values.Value, needle: values.Value) -> bool:
    if isinstance(haystack, list):
        return any(values.equal(item, needle) for item in haystack)
    return _on_text(str.__contains__)(haystack, needle)


# These yield their result in pieces, for bounded_text.
TEXT_BUILDERS: dict[str, Callable[..., Iterator[str]]] = {
    "format": _format,
    "join": _join,
    "tojson": _to_json,
}
FUNCTIONS: dict[str, Callable[..., values.Value]] = {
    "!": lambda value: not values.truthy(value),
    "==": values.equal,
    "!=": lambda left, right: not values.equal(left, right),
    "<": values.less,
    "<=": lambda left, right: values.less(left, right) or values.equal(left, right),
    ">": lambda left, right: values.less(right, left),
    ">=": lambda left, right: values.less(right, left) or values.equal(left, right),
    "contains": _contains,
    "endswith": _on_text(str.endswith),
    "fromjson": _from_json,
    "startswith": _on_text(str.startswith),
}
