"""Where things lie in the state folder. `home` is that folder."""

import contextlib
import hashlib
import os
from pathlib import Path


def run_prefix(run: int) -> str:
    """How the keys of a run's blobs start."""
    return f"runs/{run}"


def run_folder(home: Path, run: int) -> Path:
    return home / run_prefix(run)


def local_plan_file(home: Path, run: int) -> Path:
    """All that it takes to repeat a local run."""
    return run_folder(home, run) / "recipe.json"


def snapshot_folder(home: Path, run: int) -> Path:
    """The git repository with the files that a local run ran on."""
    return run_folder(home, run) / "source"


def snapshot_size(home: Path, run: int) -> int:
    """Without the files that it shares with `large-files`, which count there."""
    snapshot, shared = snapshot_folder(home, run), 0
    for kept in home.glob("large-files/*"):
        with contextlib.suppress(OSError):
            own = snapshot / "objects" / kept.name[:2] / kept.name[2:]
            shared += own.stat().st_size if own.samefile(kept / "object") else 0
    return size_of(snapshot) - shared


def mirror_folder(home: Path, identity: str) -> Path:
    return home / "mirrors" / f"{name_for(identity)}.git"


def consent_file(home: Path, subject: str) -> Path:
    return home / "consent" / _digest(subject)[:32]


def dropped_folder(home: Path) -> Path:
    """Holds the folders of jobs that are yet to be removed."""
    return home / "dropped"


def layers_folder(home: Path) -> Path:
    """Holds what warm jobs start from."""
    return home / "layers"


def use_pythons(home: Path) -> Path:
    """The folder of the Pythons that jobs have installed."""
    (folder := home / "pythons").mkdir(exist_ok=True)
    return folder


def name_for(owner: str) -> str:
    """A folder's name, for an owner whose own may hold anything."""
    return _digest(owner)[:16]


def size_of(folder: Path) -> int:
    """A loop, since a job's tree may be deeper than Python's stack."""
    size, waiting = 0, [str(folder)]
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                else:
                    size += entry.stat(follow_symlinks=False).st_size
    return size


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()
