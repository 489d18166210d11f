"""Walks a layer or a shared folder, to tell whether it has changed, or holds some text."""

import glob
import hashlib
import mmap
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from hotlap.sandbox.inside.tasks.uv_records import RECORD
from hotlap.sandbox.mounts import written_folders

Entry = tuple[str, os.stat_result]

_SMALL_FILE = 64 << 10


def entries_of(*tops: str) -> Iterator[Entry]:
    """The tops and all beneath them, the nearest first. A locked folder raises OSError."""
    paths = list(tops)
    for path in paths:
        yield path, (found := os.lstat(path))
        if stat.S_ISDIR(found.st_mode):
            paths += [f"{path}/{name}" for name in sorted(os.listdir(path))]


def layer_entries(layer: Path) -> list[Entry]:
    return list(entries_of(*written_folders(layer).values()))


def uv_records_in(layer: Path) -> Iterator[str]:
    """Those of the installed packages, as the job sees them."""
    for seen, upper in written_folders(layer).items():
        for folder, inner, _ in os.walk(upper):
            if folder.endswith("-packages"):
                inner.clear()
                for name in glob.glob(f"*.dist-info/{RECORD}", root_dir=folder):
                    yield os.path.join(seen, os.path.relpath(folder, upper), name)


def status_digest(entries: Iterable[Entry]) -> str:
    """It reads no file, and stays the same when the folder above them all is renamed."""
    facts = [
        (os.path.basename(path), one.st_ino, one.st_mode, one.st_size, one.st_mtime_ns)
        for path, one in entries
    ]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def texts_found(
    entries: Iterable[Entry], anywhere: Collection[bytes], in_small_files: Collection[bytes]
) -> set[bytes]:
    """Those that stand in a file or a link. To read all of PyTorch would take seconds."""
    found: set[bytes] = set()
    every = (*anywhere, *in_small_files)
    for path, one in entries:
        if stat.S_ISLNK(one.st_mode):
            target = os.fsencode(os.readlink(path))
            found.update(text for text in every if text in target)
        elif stat.S_ISREG(one.st_mode) and one.st_size:
            is_small = one.st_size <= _SMALL_FILE and not path.endswith(".pyc")
            found.update(_in_file(path, every if is_small else anywhere, is_small))
    return found


def _in_file(path: str, texts: Collection[bytes], is_small: bool) -> list[bytes]:
    if not texts:
        return []
    with open(path, "rb", buffering=0) as file:
        data = (
            file.read(_SMALL_FILE) if is_small else mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        )
    return [text for text in texts if data.find(text) >= 0]
