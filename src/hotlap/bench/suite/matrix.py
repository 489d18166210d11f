"""Expands a suite file into its cells, and chooses among them by the patterns of `--only`."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hotlap.bench.results import Cell
from hotlap.bench.suite import schema
from hotlap.common.errors import HotlapError, Position, Problems, invalid, suggest
from hotlap.common.toml import TomlNode, read_toml

AXES = Cell.__struct_fields__
_LISTS = [f"{axis}s" for axis in schema.AXIS_VALUES]
_DEFAULTS = {axis: [values[0]] for axis, values in schema.AXIS_VALUES.items()}


@dataclass(frozen=True)
class Matrix:
    tasks: list[schema.Task]
    places: dict[str, Position]  # where each suite is declared


@dataclass(frozen=True)
class _Suite:
    name: str
    source: schema.ModelSource
    axes: dict[str, list[str]]
    options: schema.CellOptions
    models: dict[str, Mapping[str, Any]]
    own_axes: dict[str, list[str]]

    def tasks(self, axes: Mapping[str, list[str]]) -> Iterator[schema.Task]:
        chosen = {"model": list(self.models), **self.axes, **axes}
        for values in itertools.product(*chosen.values()):
            fields: dict[str, Any] = dict(zip(chosen, values, strict=True))
            cell = Cell(suite=self.name, **fields)
            options = _overridden(self.options, self.models.get(cell.model, {}))
            task = schema.Task(cell, self.source, options, _unsupported(cell, self.source))
            for own in itertools.product(*self.own_axes.values()):
                yield _with_settings(task, dict(zip(self.own_axes, own, strict=True)))


def _with_settings(task: schema.Task, settings: dict[str, str]) -> schema.Task:
    """They go into the command, and into the model's name as those of imported results do."""
    if not settings:
        return task
    values = settings | {"model": task.cell.model}
    words = (
        schema.PLACEHOLDER.sub(lambda m: values.get(m[1], m[0]), w) for w in task.source.command
    )
    cell = task.cell.with_settings(settings)
    return replace(task, cell=cell, source=replace(task.source, command=tuple(words)))


def load_matrix(path: Path) -> Matrix:
    problems = Problems()
    top = schema.read_table(
        read_toml(path), problems, [*_LISTS, "suites", "exclude", "include"], {}, schema.OPTIONS
    )
    nodes = _suite_nodes(top, problems)
    suites = [_read_suite(name, node, top, problems) for name, node in nodes.items()]
    tasks = {task.cell: task for suite in suites for task in suite.tasks({})}
    cells = list(tasks)
    for node in top.lists.get("exclude", ()):
        _exclude(node, tasks, cells, problems)
    for node in top.lists.get("include", ()):
        _include(node, tasks, suites, problems)
    problems.raise_errors()
    if not tasks:
        raise invalid(top.node["exclude"].at, "this leaves no cell to run; exclude less")
    return Matrix(list(tasks.values()), {name: node.at for name, node in nodes.items()})


def _suite_nodes(top: schema.SuiteTable, problems: Problems) -> dict[str, TomlNode]:
    node = top.node["suites"] if "suites" in top.node.value else top.node
    if node is top.node or not (isinstance(node.value, dict) and node.value):
        problems.error(node.at, "no suite is declared; add a table such as [suites.huggingface]")
        return {}
    for name in node.value:
        schema.read_names(
            [TomlNode(name, node[name].keys, node.file)], "suite", problems, is_free=True
        )
        if not isinstance(node.value[name], dict):
            problems.error(node[name].at, f'"{name}" is not a suite; put it under [suites.NAME]')
    return {name: node[name] for name, value in node.value.items() if isinstance(value, dict)}


def _read_suite(name: str, node: TomlNode, top: schema.SuiteTable, problems: Problems) -> _Suite:
    readers = schema.SOURCE | {"axes": schema.own_axes}
    table = schema.read_table(node, problems, ["models", *_LISTS], readers, schema.OPTIONS)
    source = schema.read_source(name, table, problems)
    is_command = source.kind == "command"
    axes = _DEFAULTS | (
        {"backend": ["default"]} if is_command else {"kind": [*schema.AXIS_VALUES["kind"]]}
    )
    if is_command and not any("{dtype}" in word for word in source.command):
        axes["dtype"] = [""]
    for axis in schema.AXIS_VALUES:
        if nodes := (top.lists | table.lists).get(f"{axis}s"):
            axes[axis] = schema.read_names(nodes, axis, problems, is_command)
    models = schema.read_models(table.lists.get("models", []), problems)
    if "models" not in node.value:
        models = {name: {}}
        if source.kind in ("huggingface", "timm", "torchbench"):
            problems.error(node.at, f'the suite "{name}" has no models; add models = ["..."]')
    options = _overridden(_overridden(schema.CellOptions(), top.options), table.options)
    return _Suite(name, source, axes, options, models, schema.read_own_axes(table, problems))


def _exclude(
    node: TomlNode, tasks: dict[Cell, schema.Task], cells: list[Cell], problems: Problems
) -> None:
    rule = schema.read_table(node, problems, AXES, {"reason": schema.text}, {})
    if not rule.lists and isinstance(node.value, dict) and node.value.keys() <= {"reason"}:
        problems.error(node.at, 'this would exclude every cell; add a key such as model = "..."')
    globs = {axis: [str(one.value) for one in nodes] for axis, nodes in rule.lists.items()}
    for axis, nodes in rule.lists.items():
        known = [
            *(name for cell in cells for name in names(cell, axis)),
            *schema.AXIS_VALUES.get(axis, ()),
        ]
        for one, glob in zip(nodes, globs[axis], strict=True):
            if cells and glob not in known and not any(has(cell, axis, glob) for cell in cells):
                hint = suggest(glob, dict.fromkeys(known))
                problems.error(one.at, f'no cell has the {axis} "{glob}"{hint}')
    for cell in list(tasks):
        if all(any(has(cell, axis, glob) for glob in some) for axis, some in globs.items()):
            if reason := rule.values.get("reason"):
                tasks[cell] = replace(tasks[cell], skip=reason)
            else:
                del tasks[cell]


def _include(
    node: TomlNode, tasks: dict[Cell, schema.Task], suites: list[_Suite], problems: Problems
) -> None:
    rule = schema.read_table(node, problems, AXES, {}, schema.OPTIONS)
    for suite, models in _included(rule, suites, problems):
        is_command = suite.source.kind == "command"
        listed = ((axis, nodes) for axis, nodes in rule.lists.items() if axis in schema.AXIS_VALUES)
        axes = {
            axis: schema.read_names(nodes, axis, problems, is_command) for axis, nodes in listed
        }
        for task in suite.tasks(axes | {"model": models}):
            options = _overridden(tasks.get(task.cell, task).options, rule.options)
            tasks[task.cell] = replace(task, options=options)


def _included(
    rule: schema.SuiteTable, suites: list[_Suite], problems: Problems
) -> Iterator[tuple[_Suite, list[str]]]:
    """The suites that a rule adds to, each with the models that it means there."""
    by_name = {suite.name: suite for suite in suites}
    named = rule.lists.get("suite", [])
    for one in (one for one in named if str(one.value) not in by_name):
        problems.error(one.at, f'unknown suite "{one.value}"{suggest(str(one.value), by_name)}')
    chosen = [s for s in suites if not named or s.name in (one.value for one in named)]
    if "model" not in rule.lists:
        yield from ((suite, list(suite.models)) for suite in chosen)
    known = [(s, m, name) for s in chosen for m in s.models for name in (m, m.rpartition("/")[2])]
    for one in rule.lists.get("model", ()):
        if found := [(suite, [model]) for suite, model, name in known if name == one.value]:
            yield from found
        elif named:
            yield from (
                (s, schema.read_names([one], "model", problems, is_free=True)) for s in chosen
            )
        else:
            hint = suggest(str(one.value), dict.fromkeys(name for *_, name in known))
            problems.error(one.at, f'unknown model "{one.value}" (a new one needs a suite){hint}')


def _overridden(options: schema.CellOptions, own: Mapping[str, Any]) -> schema.CellOptions:
    return replace(options, **{**own, "env": options.env | own.get("env", {})})


def _unsupported(cell: Cell, source: schema.ModelSource) -> str:
    if source.kind != "command" and (cell.backend, cell.mode) == ("aot_inductor", "training"):
        return "AOTInductor compiles for inference only"
    return ""


def select(cells: Iterable[Cell], patterns: Sequence[str]) -> list[Cell]:
    """Those that match any pattern. A pattern that matches none is a mistake."""
    cells = list(cells)
    for pattern in patterns:
        if not any(matches(cell, pattern) for cell in cells):
            raise HotlapError(f'--only "{pattern}" matches no cell{_hint(cells, pattern)}')
    return [cell for cell in cells if not patterns or any(matches(cell, p) for p in patterns)]


def matches(cell: Cell, pattern: str) -> bool:
    terms = (_split(term) for term in pattern.split(","))
    return pattern in (str(cell), cell.model) or all(has(cell, *term) for term in terms)


def has(cell: Cell, axis: str, glob: str) -> bool:
    return any(name == glob or fnmatchcase(name, glob) for name in names(cell, axis))


def names(cell: Cell, axis: str) -> list[str]:
    """What the cell is called on one axis, or with "" on any. A model's owner may be left out."""
    if not axis:
        return [name for one in AXES for name in names(cell, one)] + [str(cell)]
    value: str = getattr(cell, axis)
    if axis != "model":
        return [value]
    model, _, settings = value.removesuffix("]").partition("[")
    forms = dict.fromkeys((value, model) if settings else (value,))
    return [*(name for one in forms for name in (one, one.rpartition("/")[2])), *settings.split()]


def _split(term: str) -> tuple[str, str]:
    axis, _, glob = term.strip().partition("=")
    return (axis, glob) if axis in AXES else ("", term.strip())


def _hint(cells: Sequence[Cell], pattern: str) -> str:
    for axis, glob in map(_split, pattern.split(",")):
        if not any(has(cell, axis, glob) for cell in cells):
            if not axis and "=" in glob:
                return suggest(glob.partition("=")[0], AXES)
            axes = [axis] if axis else AXES
            known = (name for one in axes for cell in cells for name in names(cell, one))
            return suggest(glob, dict.fromkeys(filter(None, known)))
    return ": each of its terms does, but no cell has them all"
