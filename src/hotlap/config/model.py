"""Hotlap's settings, with their defaults."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from hotlap.common.errors import Position


class Runner(Struct, frozen=True):
    labels: tuple[str, ...] = ()
    group: str = ""
    env: dict[str, str] = {}
    # What each of its jobs gets. The job's labels decide the kind and number if these do not.
    devices: int | None = None
    kind: str = ""
    model: str = ""
    device_memory: int = 0
    cpus: int = 0
    memory: int = 0
    exclusive: bool = False
    priority: int = 0
    enforce: bool = False  # whether cpus and memory are limits, and not only reserved
    network: str = ""  # "private" or "host"; by default, private unless there is InfiniBand
    warm: bool = False  # whether its jobs start from layers


class DeclaredDevice(Struct, frozen=True):
    id: str
    kind: str = "cuda"
    model: str = ""
    memory: int = 0
    nodes: tuple[str, ...] = ()


class CausePattern(Struct, frozen=True):
    """A project's own sign of why a job failed."""

    pattern: str
    kind: str = "other"
    hint: str = ""


class LocalChange(Struct, frozen=True):
    """What `hotlap run` is to do differently from a workflow's file."""

    at: Position
    # Patterns that limit it.
    repository: str = ""
    workflow: str = ""
    job: str = ""
    step: str = ""
    action: str = ""
    # What it does.
    env: dict[str, str] = {}
    vars: dict[str, str] = {}
    matrix: dict[str, list[Any]] = {}
    skip: bool = False
    run: str = ""
    uses: str = ""
    inputs: dict[str, str] = {}  # written as `with`

    @property
    def names_steps(self) -> bool:
        return bool(self.step or self.action)

    @property
    def keys(self) -> list[str]:
        """Of what it does, as they are written."""
        values = {key: getattr(self, key) for key in ("env", "vars", "skip", "run", "uses")}
        given = [key for key, value in (values | {"with": self.inputs}).items() if value]
        return [*given, *(f"matrix.{key}" for key in self.matrix)]


class Settings(Struct, frozen=True):
    home: Path
    concurrent_jobs: int | None = None
    max_state_size: int = 20 << 30
    max_log_size: int = 1 << 30
    max_artifacts_size: int = 10 << 30
    min_free_space: int | None = None
    pass_env: tuple[str, ...] = ()
    ref_protected: bool | None = None
    isolation: str = "sandbox"
    warm: bool = False
    warm_expiry: float = 24 * 60 * 60  # in seconds, as is the next
    warm_threshold: float = 1  # how long steps must have taken to be kept as a layer
    share: tuple[str, ...] = ()
    # What the repository's own file asks for, which needs the user's consent.
    asked_share: tuple[str, ...] = ()
    asked_pass_env: tuple[str, ...] = ()
    runners: tuple[Runner, ...] = ()
    devices: tuple[DeclaredDevice, ...] = ()
    causes: tuple[CausePattern, ...] = ()
    changes: tuple[LocalChange, ...] = ()
    skip_actions: tuple[str, ...] = ()
    replace_actions: dict[str, str] = {}
