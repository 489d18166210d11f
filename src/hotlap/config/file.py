"""Reads one hotlap.toml, and says where its mistakes are."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hotlap.common.errors import Position, Problems, suggest
from hotlap.common.toml import TomlNode, read_toml
from hotlap.config.model import CausePattern, DeclaredDevice, LocalChange, Runner
from hotlap.config.values import (
    ACTIONS,
    CAUSE,
    CHANGE,
    DEVICE,
    FOR_SERVERS,
    LISTS,
    RUNNER,
    SINGLE,
    Readers,
    only_for_users,
)

# Like `Readers`, for tables: these are given the node, to place the mistakes inside it.
TableReaders = Mapping[str, Callable[[TomlNode], Any]]


class SettingsFile:
    def __init__(self, path: Path, problems: Problems) -> None:
        self._top = read_toml(path)
        self._problems = problems

    def read(self, is_users: bool) -> dict[str, Any]:
        tables: TableReaders = {
            "actions": self._actions,
            "runners": self._runners,
            "devices": self._devices,
            "causes": self._causes,
            "changes": self._changes,
        }
        barred: Readers = {} if is_users else {"isolation": only_for_users}
        keys = [key for key in self._top.value if not is_users or key not in FOR_SERVERS]
        values = self._values(self._top, keys, SINGLE | LISTS | barred, tables)
        for name in () if is_users else ("share", "pass_env"):
            values[f"asked_{name}"] = values.pop(name, ())
        actions: dict[str, Any] = values.pop("actions", {})
        return values | actions

    def _actions(self, node: TomlNode) -> dict[str, Any]:
        return {f"{key}_actions": value for key, value in self._section(node, ACTIONS).items()}

    def _runners(self, node: TomlNode) -> tuple[Runner, ...]:
        return tuple(Runner(**values) for values, _ in self._tables(node, RUNNER))

    def _devices(self, node: TomlNode) -> tuple[DeclaredDevice, ...]:
        devices: dict[tuple[str, str], DeclaredDevice] = {}
        for values, table in self._tables(node, DEVICE):
            device = DeclaredDevice(values.pop("id", ""), **values)
            if not device.id:
                self._table_error(table, 'this device has no id; add one, such as id = "0"')
            elif devices.setdefault((device.kind, device.id), device) is not device:
                self._table_error(table, f'the device "{device.id}" is declared twice; remove one')
        return tuple(devices.values())

    def _causes(self, node: TomlNode) -> tuple[CausePattern, ...]:
        causes = []
        for values, table in self._tables(node, CAUSE):
            if "pattern" in values:
                causes.append(CausePattern(**values))
            elif "pattern" not in table.value:
                self._table_error(table, "this cause has no pattern; add pattern = 'REGEX'")
        return tuple(causes)

    def _changes(self, node: TomlNode) -> tuple[LocalChange, ...]:
        changes = []
        for values, table in self._tables(node, CHANGE):
            if len(values) < len(table.value):  # Its mistake has been reported.
                continue
            at = Position(table.at.file, table.at.line)
            changes.append(LocalChange(at, inputs=values.pop("with", {}), **values))
            if mistake := _mistake_in(changes[-1]):
                self._table_error(table, mistake)
        return tuple(changes)

    def _section(self, node: TomlNode, readers: Readers) -> dict[str, Any]:
        if not isinstance(node.value, dict):
            raise ValueError(f"a table; write [{node.keys[-1]}]")
        return self._values(node, node.value, readers, {})

    def _tables(
        self, node: TomlNode, readers: Readers
    ) -> Iterator[tuple[dict[str, Any], TomlNode]]:
        if not isinstance(node.value, list) or not all(isinstance(one, dict) for one in node.value):
            raise ValueError(f"a list of tables; write [[{node.keys[-1]}]]")
        return ((self._section(table, readers), table) for table in node.items())

    def _values(
        self, table: TomlNode, keys: Iterable[str], readers: Readers, tables: TableReaders
    ) -> dict[str, Any]:
        values = {}
        for key in keys:
            node, name = table[key], key.replace("-", "_")
            if key not in readers and key not in tables:
                hint = suggest(key, [*readers, *tables])
                self._problems.error(node.at, f'unknown setting "{key}"{hint}')
                continue
            try:
                values[name] = tables[key](node) if key in tables else readers[key](node.value)
            except ValueError as error:
                self._problems.error(node.at, f'"{key}" must be {error}')
        return values

    def _table_error(self, table: TomlNode, message: str) -> None:
        """A mistake of the table as a whole belongs to the line that starts it."""
        self._problems.error(Position(table.at.file, table.at.line), message)


def _mistake_in(change: LocalChange) -> str:
    for_steps = [key for key in change.keys if key in ("skip", "run", "uses", "with")]
    if not change.keys:
        return "this change does nothing; add env, vars, matrix, skip = true, run, uses or with"
    if for_steps and not change.names_steps:
        return f'"{for_steps[0]}" changes a step; say which with step = "NAME" or action = "NAME"'
    if change.vars and (change.job or change.names_steps):
        return '"vars" hold for a whole run; give them a change of their own, or use "env"'
    if change.matrix and change.names_steps:
        return '"matrix" belongs to a job, not to a step; give it a change of its own'
    if len(for_steps) > 1 and (change.skip or change.run):
        return f'"{for_steps[0]}" does not go with "{for_steps[1]}"; remove one'
    return ""
