"""What a suite file declares, and the check of each key. A ValueError says what a value must be."""

import contextlib
import re
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from hotlap.bench.results import Cell
from hotlap.common.errors import Problems, suggest
from hotlap.common.toml import TomlNode

SOURCES = ("huggingface", "timm", "torchbench", "function", "command")
# The values that PyTorch cells may have. A command's cells may have any, but for the kind.
AXIS_VALUES = {
    "backend": ("eager", "inductor", "aot_inductor", "aot_eager"),
    "dtype": ("float32", "float16", "bfloat16", "amp"),
    "mode": ("inference", "training"),
    "device": ("cpu", "cuda", "mps"),
    "kind": ("performance", "accuracy"),
}
Readers = dict[str, Callable[[Any], Any]]

PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_-]+)\}")
_PLACEHOLDERS = ("suite", "model", *AXIS_VALUES, "batch-size", "python", "csv")
_NEEDED = {"function": ("function",), "command": ("command",), "torchbench": ("checkout", "commit")}


class ModelSource(Struct, frozen=True):
    kind: str
    function: str = ""  # FILE.py:NAME or MODULE:NAME
    command: tuple[str, ...] = ()
    checkout: str = ""
    commit: str = ""


class CellOptions(Struct, frozen=True):
    batch_size: int | None = None
    sequence_length: int = 128
    image_size: int | None = None
    revision: str | None = None
    seed: int = 1337
    warm_up: int = 3
    seconds: float = 10
    precision: float = 0.01
    clock: str = "wall"
    tolerance: float | None = None
    timeout: float = 1200
    python: str | None = None
    env: dict[str, str] = {}


class Task(Struct, frozen=True):
    cell: Cell
    source: ModelSource
    options: CellOptions
    skip: str = ""  # why it will not run


@dataclass(frozen=True)
class SuiteTable:
    """A table's valid keys. Those that hold names or further tables stay nodes."""

    node: TomlNode
    options: dict[str, Any]
    values: dict[str, Any]
    lists: dict[str, list[TomlNode]]


def read_table(
    node: TomlNode, problems: Problems, lists: Collection[str], readers: Readers, options: Readers
) -> SuiteTable:
    table = SuiteTable(node, {}, {}, {})
    if not isinstance(node.value, dict):
        problems.error(node.at, f"expected a table here, not {node.value!r:.60}")
        return table
    for key in node.value:
        try:
            if key in lists:
                table.lists[key] = _entries(node[key])
            elif key in readers:
                table.values[key] = readers[key](node.value[key])
            elif key in options:
                table.options[key.replace("-", "_")] = options[key](node.value[key])
            else:
                known = [*lists, *readers, *options]
                problems.error(node[key].at, f'unknown key "{key}"{suggest(key, known)}')
        except ValueError as error:
            problems.error(node[key].at, f'"{key}" must be {error}')
    return table


def _entries(node: TomlNode) -> list[TomlNode]:
    if node.value == [] and node.keys[-1] not in ("include", "exclude"):
        raise ValueError("a list with something in it")
    return node.items()


def read_names(nodes: list[TomlNode], axis: str, problems: Problems, is_free: bool) -> list[str]:
    """`is_free`: the names belong to a command, which may have a vocabulary of its own."""
    known = AXIS_VALUES.get(axis, ()) if axis == "kind" or not is_free else ()
    names = []
    for node in nodes:
        try:
            name = text(node.value)
        except ValueError as error:
            problems.error(node.at, f"a {axis} must be {error}")
            continue
        if known and name not in known:
            problems.error(node.at, f'unknown {axis} "{name}"{suggest(name, known)}')
        elif axis != "model" and not re.fullmatch(r"\w[\w.+-]{0,39}", name):
            problems.error(node.at, f'the {axis} "{name}" goes into file names; use a short word')
        else:
            names.append(name)
    return list(dict.fromkeys(names))


def read_models(nodes: list[TomlNode], problems: Problems) -> dict[str, Mapping[str, Any]]:
    """Each model's own options, by its name."""
    models: dict[str, Mapping[str, Any]] = {}
    for node in nodes:
        named, options = [node], {}
        if isinstance(node.value, dict):
            table = read_table(node, problems, ["name"], {}, OPTIONS)
            named, options = table.lists.get("name", []), table.options
        if not named:
            problems.error(node.at, 'this model has no name; add name = "..."')
        for name in read_names(named, "model", problems, is_free=True):
            if name in models:
                problems.error(node.at, f'the model "{name}" is listed twice; remove one')
            models[name] = options
    return models


def read_own_axes(table: SuiteTable, problems: Problems) -> dict[str, list[str]]:
    """The values of each, by the name of its placeholder in the suite's command."""
    used = PLACEHOLDER.findall(" ".join(table.values.get("command", ())))
    axes: dict[str, list[str]] = table.values.get("axes", {})
    for name in axes:
        at = table.node["axes"][name].at
        if name in _PLACEHOLDERS:
            problems.error(at, f'"{name}" is a placeholder already; give this axis another name')
        elif name not in used:
            problems.error(
                at, f'no command of this suite has "{{{name}}}"; add it, or remove the axis'
            )
    return dict(sorted(axes.items()))


def own_axes(value: object) -> dict[str, list[str]]:
    if not isinstance(value, dict) or not all(
        isinstance(items, list) and items and all(map(_is_word, items)) for items in value.values()
    ):
        raise ValueError("a table of lists of numbers or words, such as { concurrency = [1, 8] }")
    return {name: list(dict.fromkeys(map(str, items))) for name, items in value.items()}


def _is_word(value: Any) -> bool:
    return type(value) in (str, int, float) and bool(re.fullmatch(r"[\w.+:/-]+", str(value)))


def read_source(name: str, table: SuiteTable, problems: Problems) -> ModelSource:
    written = [key for key in SOURCE if key in table.node.value and key != "source"]
    implied = (kind for kind, keys in _NEEDED.items() if set(keys) & set(written))
    kind = table.values.get("source") or next(implied, name)
    if kind not in SOURCES:
        at = (table.node["source"] if "source" in table.values else table.node).at
        fix = "set source, function or command, or name the suite for its source"
        problems.error(at, f'"{kind}" is no source of models ({fix}){suggest(kind, SOURCES)}')
    needed = _NEEDED.get(kind, ())
    for key in (key for key in needed if key not in written):
        problems.error(table.node.at, f'a {kind} suite needs "{key}"; add it')
    for key in (key for key in written if key not in needed):
        problems.error(table.node[key].at, f'a {kind} suite has no use for "{key}"; remove it')
    known = (*_PLACEHOLDERS, *table.values.get("axes", ()))
    for word in PLACEHOLDER.findall(" ".join(table.values.get("command", ()))):
        # Other braces are the command's own, as in an awk program.
        if word not in known and "did you mean" in (hint := suggest(word, known)):
            problems.error(table.node["command"].at, f'unknown placeholder "{{{word}}}"{hint}')
    return ModelSource(kind, **{key: table.values[key] for key in needed if key in table.values})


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


def _fraction(value: Any) -> float:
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
    "precision": _fraction,
    "clock": _clock,
    "tolerance": _fraction,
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
