"""What the user asks to run or plan. The flags and the Python API's keywords both end up here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from hotlap.common.errors import HotlapError, Position, Problems
from hotlap.common.text import read_assignments, read_json_object
from hotlap.engine.selection import Selection
from hotlap.expressions import to_text
from hotlap.source.change import is_valid_ref

Location = str | Path

GITHUB_APIS = ("local", "none")


class RequestValues(Struct, frozen=True):
    """The request's named values, with those from its files."""

    payload: dict[str, Any]
    inputs: dict[str, str]
    secrets: dict[str, str]
    env: dict[str, str]
    vars: dict[str, str]


@dataclass(frozen=True, eq=False, repr=False)  # It holds secrets.
class RunRequest:
    """As in act, relative paths are taken from `directory`."""

    event: str | None = None
    directory: Location = "."
    workflows: Sequence[Location] = ()
    jobs: Sequence[str] = ()
    matrix: Mapping[str, Sequence[str]] = field(default_factory=dict)
    all: bool = False
    ref: str = ""
    base: str = ""
    changed_files: Sequence[str] | None = None
    event_file: Location | None = None
    inputs: Mapping[str, object] = field(default_factory=dict)
    input_files: Sequence[Location] = ()
    secrets: Mapping[str, str] = field(default_factory=dict)
    secret_files: Sequence[Location] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    env_files: Sequence[Location] = ()
    vars: Mapping[str, str] = field(default_factory=dict)
    var_files: Sequence[Location] = ()
    platforms: Mapping[str, str] = field(default_factory=dict)
    skip_steps: Sequence[str] = ()
    skip_actions: Sequence[str] = ()
    replace_actions: Mapping[str, Location] = field(default_factory=dict)
    concurrent_jobs: int | None = None
    require_all: bool = False
    offline: bool = False
    isolation: str | None = None
    share: Sequence[str] = ()
    cpu: bool = False
    github_api: str | None = None
    labels: Sequence[str] = ()
    no_changes: bool = False
    pull_request: int | None = None
    warm: bool | None = None  # by default, as the settings say
    refresh: bool = False
    layers_since: float = 0  # No layer that was made before that time is used.

    def __post_init__(self) -> None:
        """One name or path may stand for a list of one."""
        for one in fields(self):
            value = getattr(self, one.name)
            if isinstance(one.default, tuple) and isinstance(value, str | Path):
                object.__setattr__(self, one.name, [value])
        if self.refresh and self.warm is False:
            raise HotlapError("--refresh makes layers, and --cold does without; leave one out")
        if self.github_api not in (None, *GITHUB_APIS):
            raise HotlapError(f'github_api is "local" or "none", not "{self.github_api}"')

    @cached_property
    def selection(self) -> Selection:
        return Selection(tuple(self.jobs), {key: tuple(v) for key, v in self.matrix.items()})

    def path(self, location: Location) -> Path:
        return Path(self.directory, Path(location).expanduser())

    @property
    def all_secret_files(self) -> list[Path]:
        return self._files_or(self.secret_files, ".secrets")

    def _files_or(self, files: Sequence[Location], default: str) -> list[Path]:
        """act also reads .env unasked. Hotlap does not: that is where people keep their tokens."""
        if not files and self.path(default).is_file():
            files = [default]
        return [self.path(one) for one in files]

    def read_values(self, problems: Problems) -> RequestValues:
        payload: dict[str, Any] = {}
        with problems:
            payload = read_json_object(self.path(self.event_file)) if self.event_file else {}
            if not is_valid_ref(to_text(payload.get("ref")) or "main"):
                at = Position(str(self.event_file))
                problems.error(at, '"ref" is not a valid ref; write it like refs/heads/main')
        listed = payload.get("inputs")
        inputs = {
            **(listed if isinstance(listed, dict) else {}),
            **self._assignments(map(self.path, self.input_files), problems),
            **self.inputs,
        }
        secrets = self._assignments(self.all_secret_files, problems) | dict(self.secrets)
        var_files = self._files_or(self.var_files, ".vars")
        variables = self._assignments(var_files, problems) | dict(self.vars)
        return RequestValues(
            payload=payload,
            inputs={name: to_text(value) for name, value in inputs.items()},
            # GitHub keeps the names of secrets and variables in upper case.
            secrets={name.upper(): value for name, value in secrets.items()},
            env=self._assignments(map(self.path, self.env_files), problems) | dict(self.env),
            vars={name.upper(): value for name, value in variables.items()},
        )

    def _assignments(self, files: Iterable[Path], problems: Problems) -> dict[str, str]:
        values: dict[str, str] = {}
        for file in files:
            with problems:
                values |= read_assignments(file)
        return values
