"""Reads the user's text files as editors really save them: with a BOM, CRLF or in UTF-16."""

import json
import os
import re
from pathlib import Path
from typing import Any

import webencodings

from hotlap.common.errors import InvalidInput, Position, Problems, invalid

MAX_BYTES = 32 << 20

_ASSIGNMENT = r"""(?xs)
    [ \t]*(?:export[ \t]+)?(?P<name>[A-Za-z_][\w.-]*)[ \t]*(?:=|:(?=\s))
    (?: [ \t]* (?: "(?P<double>(?:[^"\\]|\\.)*+)" | '(?P<single>[^']*)' ) [ \t]*(?:\#[^\n]*)?
      | (?![ \t]*["']) (?P<bare>[^\n]*) )
    (?:\n|\Z)"""
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$"}


def read_text(path: Path, name: str | None = None, *, any_size: bool = False) -> str:
    """The file's text with plain line ends. Messages call the file `name`."""
    name = name or str(path)
    try:
        with path.open("rb") as file:
            data = file.read(-1 if any_size else MAX_BYTES + 1)
    except OSError as error:
        raise invalid(Position(name), f"cannot read this file: {error.strerror}") from None
    if len(data) > MAX_BYTES and not any_size:
        raise invalid(Position(name), f"the file is larger than {MAX_BYTES >> 20} MiB; shorten it")
    return decode(data, name)


def decode(data: bytes, name: str) -> str:
    """UTF-8, unless a byte order mark says UTF-16."""
    try:
        text, _ = webencodings.decode(data, webencodings.UTF8, "strict")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding)
        at = position_of(len(before), before, name)
        raise invalid(at, "this is not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def position_of(offset: int, text: str, name: str) -> Position:
    return Position(name, text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset))


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise invalid_json(error, name) from None
    except (RecursionError, ValueError):
        raise invalid(Position(name), "a value is too deep or too long; simplify it") from None


def invalid_json(error: json.JSONDecodeError, name: str) -> InvalidInput:
    at = Position(name, error.lineno, error.colno)
    return invalid(at, f"this is not valid JSON ({error.msg}); correct it here")


def read_json_object(path: Path) -> dict[str, Any]:
    if not isinstance(value := parse_json(read_text(path), str(path)), dict):
        raise invalid(Position(str(path)), "expected a JSON object; write it between { and }")
    return value


def read_assignments(path: Path) -> dict[str, str]:
    """The NAME=VALUE lines of a .env file. Errors never quote a line: it may hold a secret."""
    text, problems = read_text(path), Problems()
    values: dict[str, str] = {}
    assignment, offset = re.compile(_ASSIGNMENT), 0  # Compiled here, since most runs have no file.
    while offset < len(text) and len(problems.found) < 100:
        if match := assignment.match(text, offset):
            values[match["name"]] = _assigned_value(match)
            offset = match.end()
            continue
        end = text.find("\n", offset) + 1 or len(text)
        line = text[offset:end].strip()
        if line and not line.startswith("#"):
            quoted = re.search(r"=\s*[\"']", line)
            fix = "close the quote at the end of the value" if quoted else "write NAME=VALUE"
            at = position_of(offset, text, os.fspath(path))
            problems.error(at, f"this line is not an assignment; {fix}")
        offset = end
    if "\0" in text:
        at = position_of(text.index("\0"), text, os.fspath(path))
        problems.error(at, "a value cannot hold a NUL character; save the file as UTF-8 text")
    problems.raise_errors()
    return values


def _assigned_value(match: re.Match[str]) -> str:
    if match["double"] is not None:
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), match["double"])
    if match["single"] is not None:
        return match["single"]
    return re.split(r"[ \t]#", match["bare"], maxsplit=1)[0].strip()
