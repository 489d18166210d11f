"""Stores whole files under keys such as `caches/7`: caches, artifacts and logs.

A key is a path in the state folder. For a blob that is in a bucket, a small pointer lies there
instead, so only reading its contents needs the network.
"""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
from msgspec import Struct

from hotlap.store.files.bucket import Bucket

POINTER_SUFFIX = ".object"
FETCHED = "fetched"  # the folder with copies of the objects that were read lately


class BlobStat(NamedTuple):
    size: int
    version: object  # differs once another blob has taken the key


class Pointer(Struct, frozen=True):
    bucket: Bucket
    name: str
    size: int

    def write(self, path: Path) -> Path:
        """Beside `path`, and safely, since the only other copy is about to be removed."""
        with (partial := path.with_name(f".{self.name}")).open("wb") as file:
            file.write(msgspec.json.encode(self))
            file.flush()
            os.fsync(file.fileno())
        return partial.replace(_pointer_of(path))


def read_pointer(file: Path) -> Pointer | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Pointer)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


class BlobStore:
    """Files are renamed and linked, so size costs no time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, key: str, file: Path) -> None:
        """Takes over a complete file, or a pointer. The blob appears whole or not at all."""
        target = self._folder / key
        target.parent.mkdir(exist_ok=True)
        file.replace(_pointer_of(target) if file.suffix == POINTER_SUFFIX else target)

    def stat(self, key: str) -> BlobStat | None:
        """None if there is no such blob."""
        try:
            status = (self._folder / key).stat()
        except FileNotFoundError:
            pointer = self.pointer(key)
            return BlobStat(pointer.size, pointer.name) if pointer else None
        return BlobStat(status.st_size, status.st_ino)

    def pointer(self, key: str) -> Pointer | None:
        return read_pointer(_pointer_of(self._folder / key))

    def open(self, key: str) -> BinaryIO:
        try:
            return (self._folder / key).open("rb")
        except FileNotFoundError:
            return self.local_file(key).open("rb")

    def local_file(self, key: str) -> Path:
        """The whole blob as a file on this machine, which must not be changed."""
        if not (pointer := self.pointer(key)):
            return self._folder / key
        fetched = self._folder / FETCHED / pointer.name
        try:
            os.utime(fetched)
        except FileNotFoundError:
            fetched.parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # Callers know what to make of none.
                pointer.bucket.download(pointer.name, fetched)
        return fetched

    def copy(self, source: str, target: str) -> None:
        paths = self._folder / source, self._folder / target
        try:
            os.link(*paths)
        except FileNotFoundError:
            os.link(_pointer_of(paths[0]), _pointer_of(paths[1]))

    def delete(self, key: str) -> None:
        """It is no error if there is none. An object goes later, once nothing points to it."""
        (self._folder / key).unlink(missing_ok=True)
        _pointer_of(self._folder / key).unlink(missing_ok=True)

    def delete_all(self, prefix: str) -> None:
        """Those whose keys start with `prefix/`."""
        shutil.rmtree(self._folder / prefix, ignore_errors=True)


def blob_size(file: Path) -> int:
    """Of what `put` would make of it."""
    pointer = read_pointer(file) if file.suffix == POINTER_SUFFIX else None
    return pointer.size if pointer else file.stat().st_size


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
    return BlobStore(home)


def _pointer_of(path: Path) -> Path:
    return path.with_name(path.name + POINTER_SUFFIX)
