"""Reads a TOML file into values that know where they are written, which `tomllib` forgets."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from hotlap.common.errors import Position, invalid, invisible_hint
from hotlap.common.text import position_of, read_text

Keys = tuple[str | int, ...]

_TOKEN = r"""(?xs)
    \#[^\n]* | "{3}(?:\\.|[^\\])*?"{3,5} | '{3}.*?'{3,5} | "(?:\\.|[^"\\])*" | '[^']*'
    | [\[\]{}=,.\n] | [^\s\[\]{}=,.\#"']+"""


class TomlNode(Struct, frozen=True):
    value: Any
    keys: Keys
    file: "_File"

    @property
    def at(self) -> Position:
        """Of its key, or for an item of a list, of the item."""
        return self.file.position(self.keys)

    def __getitem__(self, key: str | int) -> "TomlNode":
        return TomlNode(self.value[key], (*self.keys, key), self.file)

    def items(self) -> "list[TomlNode]":
        """A lone value counts as a list of one."""
        return [self[n] for n in range(len(self.value))] if isinstance(self.value, list) else [self]


def read_toml(path: Path) -> TomlNode:
    text, name = read_text(path), str(path)
    try:
        return TomlNode(_parse(text), (), _File(text, name))
    except (ValueError, RecursionError) as error:
        cause, _, place = str(error).partition(" (at ")
        numbers = [int(number) for number in re.findall(r"\d+", place)]
        at = Position(name, *numbers) if numbers else position_of(len(text), text, name)
        fix = invisible_hint(text, at.line) or "correct it here"
        raise invalid(at, f"this is not valid TOML ({cause}); {fix}") from None


def _parse(text: str) -> dict[str, Any]:
    import tomllib  # Most runs have no TOML file to read.

    return tomllib.loads(text)


class _File:
    """Scanned when a position is first asked for, so a file without mistakes never is."""

    def __init__(self, text: str, name: str) -> None:
        self._text, self._name = text, name

    def position(self, keys: Keys) -> Position:
        while keys not in self._offsets:
            keys = keys[:-1]
        return position_of(self._offsets[keys], self._text, self._name)

    @cached_property
    def _offsets(self) -> dict[Keys, int]:
        return _Scanner(self._text).scan()


class _Scanner:
    """Walks text that is known to be valid."""

    def __init__(self, text: str) -> None:
        found = re.finditer(_TOKEN, f"{text}\n")
        self._tokens = [token for token in found if not token[0].startswith("#")][::-1]
        self._offsets: dict[Keys, int] = {(): 0}
        self._lengths: Counter[Keys] = Counter()  # of the [[lists]] so far

    def scan(self) -> dict[Keys, int]:
        table: Keys = ()
        while self._tokens:
            if self._take("["):
                table = self._header(is_list=self._take("["))
            elif not self._take("\n", "]"):
                self._value(self._key(table))
        return self._offsets

    def _header(self, is_list: bool) -> Keys:
        start = self._tokens[-1].start()
        keys = self._key(())
        if is_list:
            self._lengths[keys] += 1
            keys = (*keys, self._lengths[keys] - 1)
        self._offsets[keys] = start
        return keys

    def _key(self, keys: Keys) -> Keys:
        while not self._take("=", "]"):
            if not self._take("."):
                token = self._tokens.pop()
                latest = [self._lengths[keys] - 1] if keys in self._lengths else []
                keys = (*keys, *latest, *_parse(f"{token[0]} = 0"))
                self._offsets.setdefault(keys, token.start())
        return keys

    def _value(self, keys: Keys) -> None:
        if self._take("["):
            for index, start in enumerate(self._entries("]")):
                self._offsets[*keys, index] = start
                self._value((*keys, index))
        elif self._take("{"):
            for _ in self._entries("}"):
                self._value(self._key(keys))
        else:
            while self._tokens[-1][0] not in (",", "]", "}", "\n"):
                self._tokens.pop()

    def _entries(self, closer: str) -> Iterator[int]:
        while not self._take(closer):
            if not self._take(",", "\n"):
                yield self._tokens[-1].start()

    def _take(self, *texts: str) -> bool:
        return self._tokens[-1][0] in texts and bool(self._tokens.pop())
