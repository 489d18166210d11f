"""The files through which a step talks to the runner: GITHUB_ENV, GITHUB_OUTPUT and the like."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.common.files import write_file

KINDS = ("env", "output", "path", "state", "step_summary", "artifacts", "artifacts_list")
_SMALL_LIMITS = dict.fromkeys(["step_summary", "artifacts"], 1 << 20)
_MAX_BYTES = 64 << 20


class CommandFiles:
    def __init__(self, folder: Path, number: int, readable: Callable[[Path], Path]) -> None:
        self._readable = readable
        self._number = number
        self._paths = self.paths(str(folder))

    def paths(self, folder: str) -> dict[str, str]:
        """By kind, for a target that sees their folder at that path."""
        return {kind: f"{folder}/{kind}_{self._number}" for kind in KINDS}

    def create(self, declared: Mapping[str, Mapping[str, str]]) -> None:
        subjects = [declared[name] for name in sorted(declared)]
        listed = msgspec.json.encode({"version": 1, "subjects": subjects})
        for kind, path in self._paths.items():  # A container's user may be anyone.
            write_file(path, listed if kind == "artifacts_list" else b"", mode=0o666)

    def read(self, kind: str) -> str:
        limit = _SMALL_LIMITS.get(kind, _MAX_BYTES)
        path = self._paths[kind]
        try:
            found = os.lstat(path)
            if stat.S_ISLNK(found.st_mode):
                found = self._readable(Path(path)).stat()
        except FileNotFoundError:
            return ""
        if found.st_size > limit:
            raise HotlapError(f"it is larger than {limit >> 20} MiB; use an artifact")
        if not found.st_size:
            return ""
        with open(path, "rb") as file:
            return file.read(found.st_size).decode("utf-8-sig", "replace")


def assignments(text: str) -> Iterator[tuple[str, str]]:
    """Each line is NAME=VALUE, or starts NAME<<DELIMITER: whichever sign comes first."""
    lines = iter(text.split("\n"))
    for line in filter(None, lines):
        name, equals, value = line.partition("=")
        if equals and name and "<<" not in name:
            yield name, value
            continue
        name, _, delimiter = line.partition("<<")
        if not name or not delimiter or "=" in name:
            raise HotlapError(f"Invalid format '{line}'; write NAME=VALUE or NAME<<DELIMITER")
        yield name, "\n".join(_until(delimiter, lines))


def _until(delimiter: str, lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        if line == delimiter:
            return
        yield line
    raise HotlapError(f"Matching delimiter not found '{delimiter}'; put it on a line of its own")
