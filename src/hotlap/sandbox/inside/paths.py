"""Handles paths as text. pathlib would take longer to import than a supervisor takes to start."""

from __future__ import annotations

import os

_MAX_STEPS = 4096  # Links can form a loop.


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def translate(path: str, paths: dict[str, str]) -> str | None:
    """The path under the new name of the innermost folder that holds it, if any does."""
    for folder in sorted(paths, key=len, reverse=True):
        if is_within(path, folder):
            return paths[folder] + path[len(folder) :]
    return None


def resolve(path: str, real_paths: dict[str, str]) -> str:
    """What `os.path.realpath` gives in a sandbox, worked out from the host."""
    done, left = "", path.split("/")[::-1]
    for _ in range(_MAX_STEPS):
        if not left:
            break
        if (name := left.pop()) == "..":
            done = done.rpartition("/")[0]
        elif name not in ("", "."):
            here = f"{done}/{name}"
            try:
                target = os.readlink(translate(here, real_paths) or here)
            except (OSError, ValueError):
                done = here
            else:
                done = "" if target.startswith("/") else done
                left += target.split("/")[::-1]
    return done or "/"
