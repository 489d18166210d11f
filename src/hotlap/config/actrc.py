"""Finds and reads act's files of default flags, as act does."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hotlap.common.errors import Position
from hotlap.common.text import read_text
from hotlap.config import config_home

_FLAG = r"(--[^\s=]*|-\S?)(?:=|\s*)(.*)"
_VARIABLE = r"\$(?:\{([^}]*)\}|(\w+))"


class Actrc(NamedTuple):
    path: Path
    is_users: bool  # else it came with a repository


class Flag(NamedTuple):
    at: Position
    name: str
    written: str  # the rest of its line, with any quotes: act takes those literally

    @property
    def variables(self) -> list[str]:
        return [braced or bare for braced, bare in re.findall(_VARIABLE, self.written)]

    @property
    def value(self) -> str:
        return re.sub(
            _VARIABLE, lambda use: os.environ.get(use[1] or use[2] or "", ""), self.written
        )


def actrc_files(directory: Path) -> list[Actrc]:
    """The weakest first. Unlike act, Hotlap may be started below a repository's top."""
    users = [config_home() / "act/actrc", Path.home() / ".actrc"]
    files = [Actrc(path, True) for path in users if os.path.isfile(path)]
    start = Path(os.path.realpath(directory))
    top = next((one for one in (start, *start.parents) if os.path.exists(one / ".git")), start)
    near = next(filter(os.path.isfile, [Path(".actrc"), top / ".actrc"]), None)
    if near and not any(near.samefile(file.path) for file in files):
        files.append(Actrc(near, False))
    return files


def read_flags(path: Path) -> Iterator[Flag]:
    """One flag a line. A line that does not start with "-" is a comment."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if match := re.fullmatch(_FLAG, line.strip()):
            yield Flag(Position(str(path), number), match[1], match[2])
