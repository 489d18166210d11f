"""Hotlap's settings: from HOTLAP_* variables, then the repository's file, then the user's."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import structs

from hotlap.common.errors import HotlapError, Problems
from hotlap.config.model import CausePattern, DeclaredDevice, LocalChange, Runner, Settings
from hotlap.config.values import ISOLATIONS, LISTS, SINGLE, parse_kind, parse_size

__all__ = [
    "ISOLATIONS",
    "CausePattern",
    "DeclaredDevice",
    "LocalChange",
    "Runner",
    "Settings",
    "config_home",
    "load_settings",
    "own_files",
    "parse_kind",
    "parse_size",
    "state_home",
]


def state_home() -> Path:
    default = _xdg("XDG_STATE_HOME", ".local/state") / "hotlap"
    return Path(os.environ.get("HOTLAP_HOME") or default).expanduser().resolve()


def load_settings(repository: Path | None = None) -> Settings:
    values: dict[str, Any] = {}
    problems = Problems()
    for path, is_users in _files(repository):
        from hotlap.config.file import SettingsFile  # Most runs have no such file.

        with problems:
            values = _merge(values, SettingsFile(path, problems).read(is_users))
    problems.raise_errors()
    return structs.replace(Settings(state_home()), **_merge(values, dict(_from_environment())))


def own_files() -> list[Path]:
    return [path for path, _ in _files(None)]


def config_home() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config")


def _xdg(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default)


def _files(repository: Path | None) -> Iterator[tuple[Path, bool]]:
    """The files that apply, the weakest first, and whether each is the user's own."""
    if (own := config_home() / "hotlap/hotlap.toml").exists():
        yield own, True
    if named := os.environ.get("HOTLAP_CONFIG"):
        yield Path(named), True
    elif repository and (repository / "hotlap.toml").exists():
        yield Path(os.path.relpath(repository / "hotlap.toml")), False


def _merge(weaker: dict[str, Any], stronger: dict[str, Any]) -> dict[str, Any]:
    """Lists and tables add up, with the stronger first. Other values are replaced."""
    merged = weaker | stronger
    for name in weaker.keys() & stronger.keys():
        if isinstance(stronger[name], tuple):
            merged[name] = stronger[name] + weaker[name]
        elif isinstance(stronger[name], dict):
            merged[name] = weaker[name] | stronger[name]
    return merged


def _from_environment() -> Iterator[tuple[str, Any]]:
    for key, read in (SINGLE | LISTS).items():
        name = key.replace("-", "_")
        if text := os.environ.get(f"HOTLAP_{name.upper()}"):
            try:
                yield name, read(text.split(os.pathsep) if key in LISTS else text)
            except ValueError as error:
                raise HotlapError(f'HOTLAP_{name.upper()} is "{text}"; give {error}') from None
