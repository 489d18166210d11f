"""Stores whole files under keys such as `caches/7`: caches, artifacts and logs."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol


class BlobStat(NamedTuple):
    size: int
    version: object  # differs once another blob has taken the key


class BlobStore(Protocol):
    def put(self, key: str, file: Path) -> None:
        """Takes over a complete file. The blob appears whole or not at all."""

    def stat(self, key: str) -> BlobStat | None:
        """None if there is no such blob."""

    def open(self, key: str) -> BinaryIO:
        """A seekable stream, for reading parts of a large blob."""

    def local_file(self, key: str) -> Path:
        """The whole blob as a file on this machine, which must not be changed."""

    def copy(self, source: str, target: str) -> None: ...

    def delete(self, key: str) -> None:
        """It is no error if there is none."""

    def delete_all(self, prefix: str) -> None:
        """Those whose keys start with `prefix/`."""


class FolderBlobStore:
    """A key is a path in a folder. Files are renamed and linked, so size costs no time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, key: str, file: Path) -> None:
        target = self._folder / key
        target.parent.mkdir(exist_ok=True)
        file.replace(target)

    def stat(self, key: str) -> BlobStat | None:
        try:
            status = (self._folder / key).stat()
        except FileNotFoundError:
            return None
        return BlobStat(status.st_size, status.st_ino)

    def open(self, key: str) -> BinaryIO:
        return (self._folder / key).open("rb")

    def local_file(self, key: str) -> Path:
        return self._folder / key

    def copy(self, source: str, target: str) -> None:
        os.link(self._folder / source, self._folder / target)

    def delete(self, key: str) -> None:
        (self._folder / key).unlink(missing_ok=True)

    def delete_all(self, prefix: str) -> None:
        shutil.rmtree(self._folder / prefix, ignore_errors=True)


def is_whole(file: Path, size: int, digest: str) -> bool:
    """Whether it is as it was stored. Without a digest, only its size can tell."""
    try:
        return file.stat().st_size == size and (not digest or sha256_of(file) == digest)
    except OSError:
        return False


def sha256_of(file: Path) -> str:
    with file.open("rb") as data:
        return hashlib.file_digest(data, "sha256").hexdigest()


def blobs_of(home: Path) -> BlobStore:
    """Where a state folder keeps its blobs."""
    return FolderBlobStore(home)
