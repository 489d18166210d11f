"""Stores values with a named blank wherever a secret stood, and fills the blanks in again."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.common.masking import each_text
from hotlap.common.versioned import StoredFormat

T = TypeVar("T")

LEAST_LENGTH = 4  # A shorter secret is in much text by chance, so only a whole value counts.
_BLANK = re.compile("\0([^\0]+)\0")


def blanked(value: Any, secrets: Mapping[str, str]) -> Any:
    """The value as plain data."""
    blanks = {secret: f"\0{name}\0" for name, secret in secrets.items() if secret}
    if not blanks:
        return msgspec.to_builtins(value)
    long = sorted((one for one in blanks if len(one) >= LEAST_LENGTH), key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, long)) or "(?!)")

    def blank(text: str) -> str:
        return blanks.get(text) or pattern.sub(lambda found: blanks[found[0]], text)

    return each_text(msgspec.to_builtins(value), blank)


def filled(plain: Any, secrets: Mapping[str, str]) -> Any:
    return each_text(plain, lambda text: _BLANK.sub(lambda m: secrets.get(m[1], m[0]), text))


def read_back(file: Path, form: StoredFormat[T], secrets: Mapping[str, str]) -> T:
    """The standard library's JSON, since only that carries the bytes of a path that is no UTF-8."""
    try:
        return form.unwrap(filled(json.loads(file.read_bytes()), secrets))
    except (OSError, ValueError, KeyError, TypeError) as error:
        fix = "it may be from another version of Hotlap; start afresh with `hotlap run`"
        raise HotlapError(f"cannot read {file} ({error}); {fix}") from None
