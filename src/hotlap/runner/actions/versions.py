"""Version ranges as the set-up actions take them: SemVer's, and Python's own specifiers."""

import operator
import re
from collections.abc import Callable

from hotlap.common.errors import HotlapError

Version = tuple[int, ...]

_COMPARATOR = re.compile(r"(~=|[<>=!]=|[<>=~^])?\s*v?(\d+|[xX*])((?:\.(?:\d+|[xX*]))*)(\S*)")
_ORDER: dict[str, Callable[[Version, Version], bool]] = {
    "": operator.eq,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def numbers(version: str) -> Version:
    return tuple(int(part) for part in re.findall(r"\d+", re.split(r"[^\d.]", version)[0]))


def is_prerelease(version: str) -> bool:
    return bool(re.search(r"a|b|rc|dev", version))


def satisfies(version: str, wanted: str) -> bool:
    """A comparator looks only at the parts that it gives: 3.12.4 is "3.12" and is "<=3.12"."""
    for alternative in wanted.split("||"):
        text = re.sub(r"(\S+)\s+-\s+(\S+)", r">=\1 <=\2", alternative.replace(",", " "))
        if _COMPARATOR.sub("", text).strip():
            raise HotlapError(
                f'"{wanted}" is not a version or a range; write it like 3.12 or >=3.10'
            )
        comparators = _COMPARATOR.findall(text)
        if all(_holds(numbers(version), op, numbers(a + b)) for op, a, b, _ in comparators):
            return True
    return False


def _holds(version: Version, comparison: str, bound: Version) -> bool:
    if comparison in _ORDER:
        return _ORDER[comparison](version[: len(bound)], bound)
    first_nonzero = next((index for index, part in enumerate(bound) if part), len(bound) - 1)
    fixed = {"~": min(2, len(bound)), "~=": len(bound) - 1, "^": first_nonzero + 1}[comparison]
    return version >= bound and version[:fixed] == bound[:fixed]
