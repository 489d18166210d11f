"""Finds a process's control groups, and makes and removes those of jobs beneath them."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

UNIFIED = ""  # Version 2 has one hierarchy, which names no controller.
SECONDS_TO_WAIT = 5
_SECONDS_UNTIL_STALE = 60


def groups_of(process: int | str, proc: Path = Path("/proc")) -> dict[str, Path]:
    """The folder of each group that a process is in, by controller."""
    if not (listing := proc / str(process) / "cgroup").exists():
        return {}
    lines = (line.split(":", 2) for line in listing.read_text().splitlines())
    paths = {name: Path(path) for _, names, path in lines for name in names.split(",")}
    return {
        name: point / paths[name].relative_to(top)
        for name, top, point in _mounts(proc)
        if name in paths and paths[name].is_relative_to(top)
    }


def _mounts(proc: Path) -> Iterator[tuple[str, str, Path]]:
    for fields in map(bytes.split, (proc / "self/mountinfo").read_bytes().splitlines()):
        top, point, kind, options = map(os.fsdecode, (*fields[3:5], fields[-3], fields[-1]))
        if kind in ("cgroup", "cgroup2"):
            for name in options.split(",") if kind == "cgroup" else [UNIFIED]:
                yield name, top, Path(point)


def make_group(parent: Path, prefix: str) -> Path:
    """First removes those of a Hotlap that was killed. The kernel removes none with processes."""
    for old in parent.glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _SECONDS_UNTIL_STALE:
                old.rmdir()
    (group := parent / (prefix + os.urandom(6).hex())).mkdir()
    return group


def remove_group(group: Path) -> None:
    """The last process leaves a group a moment after it has closed its files."""

    def is_removed() -> bool:
        with contextlib.suppress(OSError):
            group.rmdir()
        return not group.exists()

    wait_until(is_removed)


def wait_until(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + SECONDS_TO_WAIT
    while not (is_true := condition()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return is_true
