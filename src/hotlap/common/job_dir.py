"""`$HOTLAP_JOB_DIR`, where commands in a job read frozen history and leave their reports.

On any runner, Hotlap's action makes such a folder too, and names it in `$HOTLAP_ACTION_DIR`.
"""

import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path

INPUTS = "inputs"
ACTION_VARIABLE = "HOTLAP_ACTION_DIR"

_JOB_DIR_VARIABLE = "HOTLAP_JOB_DIR"


def job_folder(env: Mapping[str, str]) -> Path | None:
    folder = env.get(ACTION_VARIABLE) or env.get(_JOB_DIR_VARIABLE)
    return Path(folder) if folder else None


def hand_to_runner(action_folder: Path, env: Mapping[str, str]) -> None:
    """Where Hotlap runs the job, its own history gets the reports that the action has gathered."""
    if own := env.get(_JOB_DIR_VARIABLE):
        for file in action_folder.glob("*.json"):
            Path(own, file.name).write_bytes(file.read_bytes())


def read_input(folder: Path, kind: str) -> bytes | None:
    """What was frozen for the run; None if the repository has no history of this kind."""
    try:
        return (folder / INPUTS / kind).read_bytes()
    except FileNotFoundError:
        return None


def leave_report(folder: Path, kind: str, report: bytes, *, replace: bool = False) -> str:
    """The runner takes it when the job ends. Gives a warning if it cannot be written."""
    unique = f"{time.time_ns()}-{os.urandom(4).hex()}"
    unfinished = folder / f"{unique}.part"
    try:
        unfinished.write_bytes(report)
        unfinished.chmod(0o644)  # The runner may be another user than a container's.
        unfinished.replace(folder / (f"{kind}.json" if replace else f"{kind}.{unique}.json"))
    except OSError as error:
        return f"the run will not keep this report: cannot write in {folder}: {error.strerror}"
    return ""


def reports_left(folder: Path, kinds: Collection[str]) -> list[tuple[str, Path]]:
    """Each with its kind. Within a kind, the oldest is first."""
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(".json"))
    except OSError:
        return []
    return [(kind, folder / name) for kind in kinds for name in names if name.startswith(kind)]
