"""What `hotlap test` was asked to do."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hotlap.testing.history.durations import FILE, read_durations
from hotlap.testing.quarantine import Quarantine
from hotlap.testing.results import DEFAULT_CONFIGURATION, PastResults
from hotlap.testing.sharding import ShardChoice

if TYPE_CHECKING:
    from hotlap.testing.affected.selector import AffectedTests


@dataclass(frozen=True)
class SuiteRequest:
    arguments: Sequence[str]  # pytest's
    configuration: str
    known: PastResults
    durations: Mapping[str, float]  # the same for every shard
    quarantine: Quarantine
    say: Callable[[str], None]
    shard: ShardChoice | None = None
    retries: int = 0
    timeout: float | None = None
    workers: int = 1
    ranks: int = 1
    keep_order: bool = False
    keeps_stdout_clear: bool = False
    affected: "AffectedTests | None" = None
    runs_everything: bool = False  # `affected` only learns.
    budget: float | None = None  # seconds
    repeats: int = 1  # of new and changed tests


def configuration_here(env: Mapping[str, str]) -> str:
    """Devices count by kind and not by model, since the shards of one run may get any model."""
    words = [env.get("TEST_CONFIG"), *_leased_kinds()]
    return "-".join(filter(None, words)) or DEFAULT_CONFIGURATION


def _leased_kinds() -> list[str]:
    """Such as "cuda". Without a lease there are none, since looking for devices takes time."""
    if os.environ.get("HOTLAP_LEASE", "[]") == "[]":
        return []
    from hotlap.devices.hardware import Hardware

    return sorted({device.kind for device in Hardware(()).found.devices})


def shared_durations(
    named: Path | None, known: PastResults, *, may_be_new: bool
) -> dict[str, float]:
    """Times that no shard changes for another: never a history that is still being written."""
    if named:
        return {} if may_be_new and not named.exists() else read_durations(named)
    from_file = read_durations(FILE) if FILE.exists() else {}
    return from_file | known.durations if known.frozen else from_file
