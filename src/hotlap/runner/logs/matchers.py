"""Problem matchers: patterns that turn lines of output into annotations."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec import Struct

from hotlap.common.ansi import MATCHER_COLOURS
from hotlap.common.errors import HotlapError
from hotlap.common.text import read_text
from hotlap.events import Annotation, Level

if TYPE_CHECKING:
    import regex

_LEVELS: dict[str, Level] = {
    "": "error",
    "error": "error",
    "warning": "warning",
    "notice": "notice",
}
_FIELDS = ("file", "line", "column", "severity", "code", "message", "fromPath")
_SECONDS = 1  # for one search, as on GitHub


class MatcherPattern(NamedTuple):
    regexp: regex.Pattern[str]
    groups: dict[str, int]  # by the field that each gives
    loop: bool = False


class Matcher(NamedTuple):
    owner: str
    patterns: list[MatcherPattern]
    defaults: dict[str, str]


class _Entry(Struct):
    owner: str
    pattern: list[dict[str, int | bool | str]]
    severity: str = ""
    from_path: str = msgspec.field(default="", name="fromPath")


class _File(Struct, rename="camel"):
    problem_matcher: list[_Entry] = []


def pattern(regexp: str, loop: bool = False, **groups: int) -> MatcherPattern:
    import regex  # Unlike re, it can give up on a search that would never end.

    try:
        compiled = regex.compile(regexp, regex.ASCII | regex.MULTILINE)
    except regex.error as error:
        raise ValueError(f"{regexp}: {error}") from None
    if not all(0 <= group <= compiled.groups for group in groups.values()):
        raise ValueError(f"{regexp} has fewer groups than the matcher names")
    return MatcherPattern(compiled, groups, loop)


def read_matchers(path: Path) -> list[Matcher]:
    try:
        entries = msgspec.json.decode(read_text(path), type=_File).problem_matcher
        return [_matcher(entry) for entry in entries]
    except (ValueError, msgspec.DecodeError) as error:
        raise HotlapError(f"{path} is not a valid problem matcher: {error}") from None


def _matcher(entry: _Entry) -> Matcher:
    patterns = [
        pattern(
            str(one.get("regexp", "")),
            bool(one.get("loop")),
            **{field: int(one[field]) for field in _FIELDS if field in one},
        )
        for one in entry.pattern
    ]
    if not any("message" in one.groups for one in patterns):
        raise ValueError('no pattern gives a "message"')
    return Matcher(entry.owner, patterns, {"severity": entry.severity, "fromPath": entry.from_path})


class MatcherScan(Struct):
    """How far the patterns of a job's matchers have come in one command's output."""

    _matchers: dict[str, Matcher]
    _workspace: Path
    _seen_as: str
    _warn: Callable[[str], None]
    # By owner, then by the index of the pattern that the next line must match.
    _progress: dict[str, dict[int, dict[str, str]]] = {}

    def may_match(self, block: bytes) -> bool:
        """One search of a whole block is far quicker than one for each line."""
        if not self._matchers:
            return False
        text = MATCHER_COLOURS.sub("", block.decode(errors="replace"))
        firsts = (matcher.patterns[0].regexp for matcher in self._matchers.values())
        found = (regexp.search(text, timeout=_SECONDS) for regexp in firsts)
        try:
            return any(self._progress.values()) or any(found)
        except TimeoutError:
            return True

    def match(self, line: str) -> Annotation | None:
        for owner, matcher in reversed(list(self._matchers.items())):
            try:
                fields = self._advance(owner, matcher, line)
            except TimeoutError:
                del self._matchers[owner]
                self._warn(f"Removing the problem matcher '{matcher.owner}': it is too slow.")
                continue
            if fields is not None:
                self._progress = {owner: self._progress[owner]}
                return self._annotation(matcher.defaults | {k: v for k, v in fields.items() if v})
        return None

    def _advance(self, owner: str, matcher: Matcher, line: str) -> dict[str, str] | None:
        before = {0: {}, **self._progress.get(owner, {})}
        self._progress[owner] = after = {}
        for index in sorted(before.keys() & range(len(matcher.patterns)), reverse=True):
            regexp, groups, loop = matcher.patterns[index]
            if found := regexp.search(line, timeout=_SECONDS):
                fields = {name: found[group] or "" for name, group in groups.items()}
                fields |= before[index]
                if index + 1 == len(matcher.patterns):
                    after.update({index: before[index]} if loop else {})
                    return fields
                after[index + 1] = fields
        return None

    def _annotation(self, fields: dict[str, str]) -> Annotation | None:
        level = _LEVELS.get(fields.get("severity", "").lower())
        if level is None or not fields.get("message", "").strip():
            return None
        line, column = (whole_number(fields.get(name, "")) for name in ("line", "column"))
        file = self._file(Path(fields.get("fromPath", "")).parent / fields.get("file", ""))
        return Annotation(
            level, fields["message"], fields.get("code", ""), file, line, None, column
        )

    def _file(self, path: Path) -> str:
        """Only files of the workspace are named."""
        if path.is_relative_to(self._seen_as):
            path = path.relative_to(self._seen_as)
        whole = Path(os.path.normpath(self._workspace / path))
        known = whole.is_relative_to(self._workspace) and os.path.isfile(whole)
        return str(whole.relative_to(self._workspace)) if known else ""


def whole_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None
