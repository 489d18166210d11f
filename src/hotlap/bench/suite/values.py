"""How each value in a suite file is read. A ValueError says what it must be."""

import contextlib
import re
import shlex
from collections.abc import Callable
from typing import Any

Readers = dict[str, Callable[[Any], Any]]


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError("one line of text, in quotes")
    return value


def _whole(least: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        if type(value) is not int or not least <= value < 1 << 32:
            raise ValueError(f"a whole number, {least} or more")
        return value

    return read


def _seconds(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value <= 1e7:
        raise ValueError("a number of seconds above 0")
    return float(value)


def _share(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < 1:
        raise ValueError("a share below 1, such as 0.01 for 1%")
    return float(value)


def _clock(value: object) -> object:
    if value not in ("wall", "cpu"):
        raise ValueError('"wall" or "cpu"')
    return value


def _variables(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(
        re.fullmatch(r"[^=\0]+", name) and type(item) in (str, int) and "\0" not in str(item)
        for name, item in value.items()
    ):
        raise ValueError('a table of text, such as { OMP_NUM_THREADS = "4" }')
    return {name: str(item) for name, item in value.items()}


def _function(value: object) -> str:
    if not re.fullmatch(r".+:\w+", text(value)):
        raise ValueError('a file or module and a name, such as "models.py:build"')
    return str(value)


def _command(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = shlex.split(value)
    if not (isinstance(value, list) and value) or not all(
        isinstance(word, str) and "\0" not in word for word in value
    ):
        raise ValueError("a command line with all its quotes closed, or a list of its words")
    if {"|", "&&", "||", ">"} & set(value):
        raise ValueError('one command, since no shell runs it; write ["sh", "-c", "..."] for one')
    return tuple(value)


def _commit(value: object) -> str:
    if not re.fullmatch(r"[0-9a-f]{7,64}", text(value).lower()):
        raise ValueError("a commit's hash, since a branch would move")
    return str(value).lower()


OPTIONS: Readers = {
    "batch-size": _whole(1),
    "sequence-length": _whole(1),
    "image-size": _whole(1),
    "revision": text,
    "seed": _whole(0),
    "warm-up": _whole(0),
    "seconds": _seconds,
    "precision": _share,
    "clock": _clock,
    "tolerance": _share,
    "timeout": _seconds,
    "python": text,
    "env": _variables,
}
SOURCE: Readers = {
    "source": text,
    "function": _function,
    "command": _command,
    "checkout": text,
    "commit": _commit,
}
