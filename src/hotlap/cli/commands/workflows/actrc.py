"""Puts the flags of act's files beneath those of the command line."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from hotlap.common.ansi import plain
from hotlap.common.errors import invalid
from hotlap.config import state_home
from hotlap.config.actrc import Actrc, Flag, read_flags
from hotlap.local.user import agrees

# For each of act's flags that has a meaning here, the request's field.
_FIELDS = {
    **dict.fromkeys(["-P", "--platform"], "platforms"),
    **dict.fromkeys(["-s", "--secret"], "secrets"),
    **dict.fromkeys(["-W", "--workflows"], "workflows"),
    **dict.fromkeys(["-e", "--eventpath"], "event_file"),
    **dict.fromkeys(["-j", "--job"], "jobs"),
    "--env": "env",
    "--var": "vars",
    "--input": "inputs",
    "--matrix": "matrix",
    "--env-file": "env_files",
    "--var-file": "var_files",
    "--input-file": "input_files",
    "--secret-file": "secret_files",
    "--local-repository": "replace_actions",
    "--concurrent-jobs": "concurrent_jobs",
    "--action-offline-mode": "offline",
}
_OPTIONAL_FILES = ("env_files", "var_files", "input_files", "secret_files")
_PATHS = (*_OPTIONAL_FILES, "workflows", "event_file")


def with_actrc(options: dict[str, Any], files: list[Actrc]) -> dict[str, Any]:
    """As in act, named values add up, and of any other flag the last counts."""
    defaults = _Defaults(Path(options["directory"]), options["secrets"])
    for file in files:
        defaults.read(file)
    merged = dict(options)
    for field, value in defaults.values.items():
        given = options[field]
        merged[field] = value | given if isinstance(value, dict) else given or value
    return merged


class _Defaults:
    def __init__(self, directory: Path, given_secrets: dict[str, str]) -> None:
        self.values: dict[str, Any] = {}
        self._directory = directory
        self._given_secrets = given_secrets

    def read(self, file: Actrc) -> None:
        """Says what it took, since nobody typed it. A value may be a secret, so none is shown."""
        is_from_top = not file.is_users and file.path.is_absolute()
        folder = file.path.parent if is_from_top else self._directory
        used, meaningless = [], []
        for flag in read_flags(file.path):
            if "\0" in flag.written:
                raise invalid(flag.at, "a value cannot hold a NUL; save the file as UTF-8 text")
            if flag.name not in _FIELDS:
                meaningless.append(flag.name)
            elif file.is_users or _is_allowed(flag, file.path, folder):
                self._take(flag, folder)
                used.append(flag.name)
        parts = {"using": used, "ignoring": meaningless}
        said = [f"{label} {', '.join(dict.fromkeys(one))}" for label, one in parts.items() if one]
        if said:
            _note(f"{file.path}: {'; '.join(said)}")

    def _take(self, flag: Flag, folder: Path) -> None:
        field, value = _FIELDS[flag.name], flag.value
        if field == "offline":
            self.values[field] = value.lower() not in ("false", "f", "0")
        elif field == "concurrent_jobs":
            self.values[field] = int(_parts(flag, r"([0-9]{1,9})", "a whole number")[0]) or None
        elif field == "jobs":
            self.values[field] = [value] if value else []
        elif field == "event_file":
            self.values[field] = _path(flag, folder) if value else None
        elif field in _PATHS:
            path = _path(flag, folder)
            is_left_out = not value or (field in _OPTIONAL_FILES and not os.path.exists(path))
            self.values[field] = [] if is_left_out else [path]
        elif field == "matrix":
            key, choice = _parts(flag, r"([^:]+):(.*)", "KEY:VALUE")
            self.values.setdefault(field, {}).setdefault(key, []).append(choice)
        else:
            self.values.setdefault(field, {}).update(self._named(flag, folder))

    def _named(self, flag: Flag, folder: Path) -> dict[str, Any]:
        field = _FIELDS[flag.name]
        if field == "platforms":
            label, image = _parts(flag, r"(.+)=(.*)", "LABEL=IMAGE")
            return {label: image}
        if field == "replace_actions":
            action = _parts(flag, r"(?:\w+://[^/]+/)?([^=]+)=.+", "OWNER/REPO@REF=DIR")[0]
            return {action: _path(flag, folder)}
        name, sign, value = _parts(flag, r"([^=]+)(=?)(.*)", "NAME=VALUE")
        return self._secret(flag, name) if field == "secrets" and not sign else {name: value}

    def _secret(self, flag: Flag, name: str) -> dict[str, str]:
        if name in os.environ:
            return {name: os.environ[name]}
        if name in self._given_secrets:
            return {}
        if sys.stdin.isatty():
            return {name: click.prompt(f"Value of {plain(name)}", hide_input=True, err=True)}
        _note(f"{flag.at}: left out a secret that has no value; export it")
        return {}


def _parts(flag: Flag, shape: str, described: str) -> tuple[str, ...]:
    if match := re.fullmatch(shape, flag.value, re.DOTALL):
        return match.groups()
    raise invalid(flag.at, f"{flag.name} needs {described}; correct it, or use --no-actrc")


def _path(flag: Flag, folder: Path) -> Path:
    is_pair = _FIELDS[flag.name] == "replace_actions"
    text = flag.value.partition("=")[2] if is_pair else flag.value
    return (folder / os.path.expanduser(text)).absolute()


def _is_allowed(flag: Flag, file: Path, folder: Path) -> bool:
    """A repository's own file cannot hand its jobs the user's variables or files unasked."""
    field, root = _FIELDS[flag.name], file.absolute().parent.resolve()
    wishes = [f"your variable {name}" for name in flag.variables]
    if field == "secrets" and "=" not in flag.value:
        wishes.append(f"your variable {flag.written}")
    if field in (*_PATHS, "replace_actions"):
        path = Path(os.path.realpath(_path(flag, folder)))
        wishes += [] if path.is_relative_to(root) else [str(path)]
    home = state_home()
    for wanted in wishes:
        wish = plain(f"{root / file.name} asks for {wanted}")
        if not agrees(home, wish, f"{wish}.\nAllow it, from now on?", _ask):
            fix = "allow it once on a terminal, or give the flag yourself"
            _note(f"{flag.at}: left out {flag.name}: {wanted} needs your consent; {fix}")
            return False
    return True


def _ask(question: str) -> bool:
    agreed = sys.stdin.isatty() and click.confirm(question, err=True)
    if agreed:
        state_home().mkdir(mode=0o700, parents=True, exist_ok=True)
    return agreed


def _note(text: str) -> None:
    click.echo(f"Note: {plain(text)}", err=True)
