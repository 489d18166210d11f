"""File patterns, with the rules and the order of GitHub's @actions/glob."""

from __future__ import annotations

import fnmatch
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator

from ..paths import is_within

States = frozenset[int]


class GlobPattern:
    """Matched one path segment at a time. A state is the number of segments matched."""

    def __init__(self, text: str, folder: str, home: str, descendants: bool) -> None:
        body = text.lstrip("! \t")
        self.negated = text[: len(text) - len(body)].count("!") % 2 == 1
        self._folders_only = body.endswith("/")
        self._descendants = descendants
        parts = [part for part in body.split("/") if part]
        if ".." in parts or "." in parts[1:]:
            raise ValueError(f'the pattern "{text}" has a "." or ".." inside it; write it without')
        start = "/" if body.startswith("/") else folder
        if start != "/" and parts[:1] in (["~"], ["."]):
            start = home if parts.pop(0) == "~" else folder
        while parts and not re.search(r"[*?]|\[.+\]", re.sub(r"\\.", "", parts[0])):
            start = os.path.join(start, re.sub(r"\\(.)", r"\1", parts.pop(0)))
        self.root = start
        literals: list[re.Pattern[str] | None] = [
            re.compile(re.escape(name)) for name in _segments(start)
        ]
        self._segments = literals + [None if part == "**" else _compile(part) for part in parts]

    def reach(self, path: str) -> States:
        states = self._closure({0})
        for name in _segments(path):
            states = self.step(states, name)
        return states

    def step(self, states: States, name: str) -> States:
        end, reached = len(self._segments), set()
        for state in states:
            if state >= end:
                reached.update([end + 1] if self._descendants else [])
            elif (segment := self._segments[state]) is None:
                reached.add(state)
            elif segment.fullmatch(name):
                reached.add(state + 1)
        return self._closure(reached)

    def accepts(self, states: States, is_folder: bool) -> bool:
        end = len(self._segments)
        return end + 1 in states or (end in states and (is_folder or not self._folders_only))

    def _closure(self, states: set[int]) -> States:
        for index in range(min(states, default=len(self._segments)), len(self._segments)):
            if index in states and self._segments[index] is None:
                states.add(index + 1)
        return frozenset(states)


class Globber:
    def __init__(
        self,
        lines: Iterable[str],
        folder: str,
        home: str,
        *,
        descendants: bool = True,
        follow_links: bool = True,
        hidden: bool = True,
    ) -> None:
        texts = (line.strip() for text in lines for line in text.split("\n"))
        self._patterns = [
            GlobPattern(text, folder, home, descendants)
            for text in texts
            if text[:1] not in ("", "#")
        ]
        self._follow_links = follow_links
        self._hidden = hidden
        roots = dict.fromkeys(pattern.root for pattern in self._patterns if not pattern.negated)
        self.roots = [
            root for root in roots if not any(root != up and is_within(root, up) for up in roots)
        ]

    def paths(self) -> Iterator[str]:
        for root in self.roots:
            yield from self._visit(root, [pattern.reach(root) for pattern in self._patterns], ())

    def files(self) -> Iterator[str]:
        return filter(os.path.isfile, self.paths())

    def _visit(
        self, path: str, states: list[States], above: tuple[object, ...], is_file: bool = False
    ) -> Iterator[str]:
        """A listing tells which entries are plain files. Nothing more is asked about those."""
        pairs = list(zip(self._patterns, states))
        if not any(reached and not pattern.negated for pattern, reached in pairs):
            return
        exists = os.path.exists if self._follow_links else os.path.lexists
        is_hidden = not self._hidden and os.path.basename(path).startswith(".")
        if is_hidden or not (is_file or exists(path)):
            return
        is_folder = not is_file and os.path.isdir(path)
        is_folder = is_folder and (self._follow_links or not os.path.islink(path))
        real = os.stat(path)[stat.ST_INO : stat.ST_DEV + 1] if is_folder else None
        if real in above:
            return
        verdicts = [not p.negated for p, reached in pairs if p.accepts(reached, is_folder)]
        if verdicts and verdicts[-1]:
            yield path
        entries = os.scandir(path) if is_folder else ()
        for entry in sorted(entries, key=lambda one: os.fsencode(one.name)):
            further = [pattern.step(reached, entry.name) for pattern, reached in pairs]
            is_plain = entry.is_file(follow_symlinks=False)
            yield from self._visit(entry.path, further, (*above, real), is_plain)


def matching_files(patterns: str, workspace: str) -> list[str]:
    return list(Globber([patterns], workspace, os.path.expanduser("~")).files())


def file_checksum(workspace: str, name: str) -> str:
    if not os.path.isfile(path := os.path.join(workspace, name)):
        raise ValueError(f"{name} is not a file; a relative path starts from {workspace}")
    return digest_of(path).hex()


def hash_files(patterns: list[str], workspace: str, follow_links: bool = False) -> str:
    """The SHA-256 of the SHA-256 digests of the matching files in the workspace."""
    files = Globber(patterns, workspace, os.path.expanduser("~"), follow_links=follow_links).files()
    return hash_of(file for file in files if is_within(file, workspace))


def hash_of(files: Iterable[str]) -> str:
    digests = [digest_of(file) for file in files]
    return hashlib.sha256(b"".join(digests)).hexdigest() if digests else ""


def digest_of(path: str) -> bytes:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.digest()


def _segments(path: str) -> list[str]:
    return [name for name in path.split("/") if name]


def _compile(segment: str) -> re.Pattern[str]:
    escaped = re.sub(
        r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], segment
    )
    return re.compile(fnmatch.translate(escaped.replace("[^", "[!")))
