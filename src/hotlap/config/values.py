"""The keys of the settings, and how each value is read. A ValueError says what it must be."""

import re
from collections.abc import Callable
from typing import Any

ISOLATIONS = ("sandbox", "none", "auto")


def parse_size(value: object) -> int:
    match = re.fullmatch(r"(?i)\s*(\d+(?:\.\d+)?)\s*(?:([KMGT])(i?)B?|B)?\s*", str(value))
    if match is None:
        raise ValueError('a size such as "20GiB"')
    power = " KMGT".index((match[2] or " ").upper())
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def parse_duration(value: object) -> float:
    """In seconds."""
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([smhd])\s*", str(value))
    if match is None:
        raise ValueError('a time with its unit, such as "90s", "30m", "12h" or "7d"')
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]


def _whole_number(pattern: str, expected: str) -> Callable[[object], int]:
    def read(value: object) -> int:
        if not re.fullmatch(pattern, str(value)):
            raise ValueError(expected)
        return int(str(value))

    return read


read_count = _whole_number(r"[1-9][0-9]{0,8}", "a whole number above 0")
read_amount = _whole_number(r"[0-9]{1,9}", "a whole number, 0 or more")


def _word(value: object) -> str:
    if not re.fullmatch(r"[\w.:/-]+", str(value)):
        raise ValueError("one word, without commas or spaces")
    return str(value)


def parse_kind(value: object) -> str:
    word = _word(value).lower()
    return {"nvidia": "cuda", "amd": "rocm"}.get(word, word)


def read_flag(value: object) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise ValueError("true or false")
    return str(value).lower() == "true"


def one_of(*words: str) -> Callable[[object], object]:
    def read(value: object) -> object:
        if value not in words:
            raise ValueError(" or ".join(words))
        return value

    return read


def only_for_users(_: object) -> None:
    raise ValueError("in your own hotlap.toml or HOTLAP_ISOLATION, not in a repository's")


def read_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("text in quotes")
    return value


def read_texts(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError('a list of text, such as ["a", "b"]')
    return tuple(value)


def read_table(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(isinstance(item, str) for item in value.values()):
        raise ValueError('a table of text, such as { name = "value" }')
    return value


def _pattern(value: object) -> str:
    text = read_text(value)
    try:
        matches_nothing = re.search(text, "")
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"a regular expression ({error})") from None
    if matches_nothing:
        raise ValueError("a regular expression that does not match an empty line")
    return text


def _name(value: object) -> str:
    """An empty pattern would match everything, and an empty script would pass."""
    if not read_text(value).strip():
        raise ValueError("text that is not empty")
    return read_text(value)


def _is_plain(value: object) -> bool:
    """Not a fraction, since TOML reads 3.10 as 3.1."""
    if isinstance(value, dict | list):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int)


def _texts_by_name(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(isinstance(one, str | int) for one in value.values()):
        raise ValueError('a table of text, such as { name = "3.10" }')
    return {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in value.items()}


def _matrix(value: object) -> dict[str, list[Any]]:
    if not isinstance(value, dict) or not _is_plain(value):
        raise ValueError('a table of lists with fractions in quotes, such as { python = ["3.10"] }')
    return {key: one if isinstance(one, list) else [one] for key, one in value.items()}


Readers = dict[str, Callable[[object], Any]]
SINGLE: Readers = {
    "concurrent-jobs": read_count,
    "isolation": one_of(*ISOLATIONS),
    "max-artifacts-size": parse_size,
    "max-log-size": parse_size,
    "max-state-size": parse_size,
    "min-free-space": parse_size,
    "ref-protected": read_flag,
    "warm": read_flag,
    "warm-expiry": parse_duration,
    "warm-threshold": parse_duration,
}
LISTS: Readers = {"pass-env": read_texts, "share": read_texts}
ACTIONS: Readers = {"skip": read_texts, "replace": read_table}
_HARDWARE: Readers = {"kind": parse_kind, "model": read_text, "memory": parse_size}
RUNNER: Readers = _HARDWARE | {
    "labels": read_texts,
    "group": read_text,
    "env": read_table,
    "devices": read_amount,
    "device-memory": parse_size,
    "cpus": read_count,
    "enforce": read_flag,
    "network": one_of("private", "host"),
    "exclusive": read_flag,
    "warm": read_flag,
    "priority": _whole_number(r"-?[0-9]{1,9}", "a whole number"),
}
DEVICE: Readers = _HARDWARE | {"id": _word, "nodes": read_texts}
CAUSE: Readers = {"pattern": _pattern, "kind": read_text, "hint": read_text}
CHANGE: Readers = {
    **dict.fromkeys(("repository", "workflow", "job", "step", "action", "run", "uses"), _name),
    **dict.fromkeys(("env", "vars", "with"), _texts_by_name),
    "matrix": _matrix,
    "skip": read_flag,
}
# In the user's own file only. `hotlap.server.settings` reads them.
FOR_SERVERS = (
    "server",
    "pools",
    "storage",
    "repositories",
    "temporal",
    "platforms",
    "share-docker",
)
