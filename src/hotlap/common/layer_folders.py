"""The folders of stored layers. Jobs hold those that they use, so that no clean-up takes them.

A folder gets its name, which ends in the time when it expires, only once it is complete.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from hotlap.common.files import locked_folder

ALL_LAYERS = "*-*-*"


def new_layer_name(key: str, expires: float) -> str:
    return f"{key}-{os.urandom(6).hex()}-{int(expires)}"


def expiry_of(layer: Path) -> int:
    time = layer.name.rpartition("-")[2]
    return int(time) if time.isdecimal() else 0


@contextlib.contextmanager
def hold_layer(layer: Path) -> Iterator[None]:
    """Raises FileNotFoundError if it has been dropped."""
    with locked_folder(layer, fcntl.LOCK_SH):
        layer.stat()  # It may have gone while this waited.
        yield


def drop_layer(layer: Path, dropped: Path) -> bool:
    """Moves it into `dropped` in one go, unless a job holds it."""
    try:
        with locked_folder(layer, fcntl.LOCK_EX | fcntl.LOCK_NB):
            dropped.mkdir(exist_ok=True)
            layer.rename(dropped / layer.name)
    except OSError:
        return False
    return True
