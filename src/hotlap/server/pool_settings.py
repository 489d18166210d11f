"""The settings of a pool: workers that do not exist until a job waits for one."""

import re
from typing import Any, Literal

from msgspec import Struct

from hotlap.config import parse_kind, parse_size
from hotlap.config.values import RUNNER, Readers, one_of, read_count, read_text, read_texts


class PoolSettings(Struct, frozen=True):
    name: str
    type: Literal["slurm", "command"]
    labels: tuple[str, ...]
    # What each worker has:
    devices: int = 0
    kind: str = "cuda"
    model: str = ""
    device_memory: int = 0
    concurrent_jobs: int = 0
    time_limit: int = 0  # minutes
    max_workers: int = 1
    idle_time: int = 300
    start_timeout: int = 600
    # Slurm:
    partition: str = ""
    account: str = ""
    gres: str = ""
    options: tuple[str, ...] = ()
    hotlap: tuple[str, ...] = ()
    config: str = ""
    scratch: str = ""
    output_folder: str = ""
    # Commands:
    start: tuple[str, ...] = ()
    stop: tuple[str, ...] = ()
    logs: tuple[str, ...] = ()

    @property
    def slots(self) -> int:
        return self.concurrent_jobs or self.devices or 1


def _name(value: object) -> str:
    """It becomes part of the names of Slurm's jobs and Kubernetes's pods."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,29}", str(value)):
        raise ValueError("up to 30 small letters, digits and hyphens")
    return str(value)


_SLURM_TIME_LIMIT = 8 * 60  # A job's own is 6 hours, unless it says otherwise.
_OF_TYPE = {
    "slurm": ("partition", "account", "gres", "options", "hotlap", "config", "scratch"),
    "command": ("start", "stop", "logs"),
}
_COUNTS = ("concurrent-jobs", "time-limit", "max-workers", "idle-time", "start-timeout")
POOL: Readers = {
    "name": _name,
    "type": one_of(*_OF_TYPE),
    "devices": RUNNER["devices"],
    "kind": parse_kind,
    "device-memory": parse_size,
    **dict.fromkeys(_COUNTS, read_count),
    **dict.fromkeys(("model", "partition", "account", "gres", "scratch"), read_text),
    **dict.fromkeys(("labels", "options", "hotlap", "start", "stop", "logs"), read_texts),
}


def mistake_in_pool(values: dict[str, Any]) -> str:
    needed = (
        "name",
        "type",
        "labels",
        *(("start", "stop") if values.get("type") == "command" else ()),
    )
    if missing := [key for key in needed if not values.get(key)]:
        return f"this pool needs {' and '.join(missing)}"
    for kind, keys in _OF_TYPE.items():
        if kind != values["type"] and (wrong := [key for key in keys if key in values]):
            return f'"{wrong[0]}" is for a pool with type = "{kind}"'
    return ""


def pool_from(values: dict[str, Any]) -> PoolSettings:
    defaults: dict[str, Any] = {}
    if values["type"] == "slurm":
        defaults["time_limit"] = _SLURM_TIME_LIMIT
        if gpus := re.search(
            r"(?:^|,)gpu(?::([^:,]*[^\d:,][^:,]*))?(?::(\d+))?", values.get("gres", "")
        ):
            defaults |= {"devices": int(gpus[2] or 1), "model": gpus[1] or ""}
    return PoolSettings(**defaults | values)
