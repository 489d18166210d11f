"""Reads one hotlap.toml, and says where its mistakes are."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hotlap.common.errors import Position, Problems, invalid, invisible_hint, suggest
from hotlap.common.text import position_of, read_text
from hotlap.config.model import CausePattern, DeclaredDevice, Runner
from hotlap.config.values import (
    ACTIONS,
    CAUSE,
    DEVICE,
    FOR_SERVERS,
    LISTS,
    RUNNER,
    SINGLE,
    Readers,
    only_for_users,
)


class SettingsFile:
    def __init__(self, path: Path, problems: Problems) -> None:
        self._name = str(path)
        self._text = read_text(path)
        self._problems = problems

    def read(self, is_users: bool) -> dict[str, Any]:
        tables: Readers = {
            "actions": self._actions,
            "runners": self._runners,
            "devices": self._devices,
            "causes": self._causes,
        }
        barred: Readers = {} if is_users else {"isolation": only_for_users}
        document = {
            k: v for k, v in self._document().items() if not is_users or k not in FOR_SERVERS
        }
        values = self._values(document, SINGLE | LISTS | tables | barred, 0)
        for name in () if is_users else ("share", "pass_env"):
            values[f"asked_{name}"] = values.pop(name, ())
        actions: dict[str, Any] = values.pop("actions", {})
        return values | actions

    def _document(self) -> dict[str, Any]:
        import tomllib

        try:
            return tomllib.loads(self._text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            cause, _, place = str(error).partition(" (at ")
            numbers = [int(number) for number in re.findall(r"\d+", place)]
            end = position_of(len(self._text), self._text, self._name)
            at = Position(self._name, *numbers) if numbers else end
            fix = invisible_hint(self._text, at.line) or "correct it here"
            raise invalid(at, f"this is not valid TOML ({cause}); {fix}") from None

    def _actions(self, table: object) -> dict[str, Any]:
        values = self._section("actions", table, ACTIONS)
        return {f"{key}_actions": value for key, value in values.items()}

    def _runners(self, tables: object) -> tuple[Runner, ...]:
        return tuple(Runner(**values) for values, _ in self._tables("runners", tables, RUNNER))

    def _devices(self, tables: object) -> tuple[DeclaredDevice, ...]:
        devices: dict[tuple[str, str], DeclaredDevice] = {}
        for values, at in self._tables("devices", tables, DEVICE):
            device = DeclaredDevice(values.pop("id", ""), **values)
            if not device.id:
                self._problems.error(at, 'this device has no id; add one, such as id = "0"')
            elif devices.setdefault((device.kind, device.id), device) is not device:
                self._problems.error(at, f'the device "{device.id}" is declared twice; remove one')
        return tuple(devices.values())

    def _causes(self, tables: Any) -> tuple[CausePattern, ...]:
        causes = []
        for index, (values, at) in enumerate(self._tables("causes", tables, CAUSE)):
            if "pattern" in values:
                causes.append(CausePattern(**values))
            elif "pattern" not in tables[index]:
                self._problems.error(at, "this cause has no pattern; add pattern = 'REGEX'")
        return tuple(causes)

    def _section(self, name: str, table: object, readers: Readers) -> dict[str, Any]:
        if not isinstance(table, dict):
            raise ValueError(f"a table; write [{name}]")
        return self._values(table, readers, self._offset(name, 0))

    def _tables(
        self, name: str, tables: object, readers: Readers
    ) -> Iterator[tuple[dict[str, Any], Position]]:
        if not isinstance(tables, list) or not all(isinstance(item, dict) for item in tables):
            raise ValueError(f"a list of tables; write [[{name}]]")
        headers = re.finditer(rf"(?m)^[ \t]*\[\[\s*{name}\s*\]\]", self._text)
        for table in tables:
            header = next(headers, None)
            start = header.start() if header else self._offset(name, 0)
            yield self._values(table, readers, start), position_of(start, self._text, self._name)

    def _values(self, table: dict[str, Any], readers: Readers, start: int) -> dict[str, Any]:
        values = {}
        for key, value in table.items():
            at = position_of(self._offset(key, start), self._text, self._name)
            if key not in readers:
                self._problems.error(at, f'unknown setting "{key}"{suggest(key, readers)}')
                continue
            try:
                values[key.replace("-", "_")] = readers[key](value)
            except ValueError as error:
                self._problems.error(at, f'"{key}" must be {error}')
        return values

    def _offset(self, key: str, start: int) -> int:
        """Where a key is written. The TOML reader keeps no positions."""
        written = rf"""(?m)^(?:[^#\n]*?[\[{{,.\s])??["']?({re.escape(key)})["']?\s*[=.\]]"""
        match = re.compile(written).search(self._text, start)
        return match.start(1) if match else start
