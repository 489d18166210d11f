"""What a run's jobs may know of history. It is frozen once, so that all of them see the same."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from hotlap.store.files.layout import run_folder


def inputs_folder(home: Path, run: int) -> Path:
    """Holds a file for each kind of report that has a history. It exists once it is frozen."""
    return run_folder(home, run) / "inputs"


def freeze_inputs(folder: Path, inputs: Mapping[str, bytes | None]) -> None:
    """If another process got there first, its inputs stand."""
    unfinished = folder.with_suffix(f".{os.getpid()}")
    unfinished.mkdir(exist_ok=True)
    for kind, content in inputs.items():
        if content:
            (unfinished / kind).write_bytes(content)
    try:
        unfinished.rename(folder)
    except OSError:
        shutil.rmtree(unfinished)
        if not folder.is_dir():
            raise
