"""Version ranges as the set-up actions take them: SemVer's, and Python's own specifiers."""

import operator
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from hotlap.common.errors import HotlapError
from hotlap.common.text import read_text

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
_TOML_KEYS = (
    "project.requires-python",
    "tool.poetry.dependencies.python",
    "requires.python_full_version",
    "requires.python_version",
)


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


class PythonRequest(NamedTuple):
    implementation: str
    versions: str
    freethreaded: bool
    prereleases: bool

    @classmethod
    def parse(cls, text: str, *, freethreaded: bool, prereleases: bool) -> "PythonRequest":
        match = re.fullmatch(r"(?:(pypy|graalpy)-?)?(.*?)(t)?(-dev)?(?:-(?:v.*|nightly))?", text)
        assert match
        early = prereleases or bool(match[4]) or is_prerelease(match[2])
        return cls(match[1] or "cpython", match[2], freethreaded or bool(match[3]), early)

    def accepts(self, interpreter: dict[str, Any]) -> bool:
        kind = (interpreter["implementation"], interpreter["freethreaded"])
        version = interpreter["version"]
        if is_prerelease(version) and not self.prereleases:
            return False
        is_right_kind = kind == (self.implementation, self.freethreaded)
        return is_right_kind and satisfies(version, self.versions)

    def for_uv(self) -> str:
        versions = re.sub(r"(\.[xX*])+$", "", self.versions)
        versions = re.sub(r"(?<=\d)\s+(?=[<>=!])", ",", versions.replace("^", "~="))
        return f"{self.implementation}@{versions}{'+freethreaded' if self.freethreaded else ''}"


def versions_in(file: Path) -> list[str]:
    text = read_text(file)
    if file.name == ".tool-versions":
        return re.findall(r"(?m)^\s*python\s+v?(\S+)", text)[:1]
    if file.suffix == ".toml" or file.name == "Pipfile":
        found = (toml_value(file, key) for key in _TOML_KEYS)
        return [version for version in found if version][:1]
    lines = (line.strip() for line in text.split("\n"))
    return [line.split("/")[0] for line in lines if line and not line.startswith("#")]


def toml_value(file: Path, dotted_key: str) -> str:
    try:
        value: Any = tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise HotlapError(f"{file.name} is not valid TOML: {error}") from None
    for key in dotted_key.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""
