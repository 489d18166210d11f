"""What one run learnt: the parts of the project that each test used, and how they were then."""

from collections.abc import Iterator

import msgspec
import zstandard
from msgspec import Struct

from hotlap.testing.affected.outline import Outline

# The parts of a file, apart from its functions.
ON_IMPORT, SKELETON, CONTENT, LIBRARY, NAMES = "<import>", "<skeleton>", "<all>", "<lib>", "<names>"

_FORMAT = b"1"  # What another version stored is not read, and the tests are learnt anew.


class FilePart(Struct, frozen=True, array_like=True, order=True, cache_hash=True):
    path: str
    name: str  # a function's, or one of those above


UNSEEN = FilePart("", "<unseen>")  # whatever a program used that could not be watched


class FileState(Struct, frozen=True, array_like=True):
    digest: str  # empty if it changed while the tests ran
    outline: Outline | None


class Usage(Struct, frozen=True):
    """A set of parts is a number, with one bit for each of `parts`."""

    conditions: dict[str, str]  # digests, by what a message is to call each
    versions: dict[str, str]  # of all the repository's files
    files: dict[str, FileState]  # those that were used
    parts: list[FilePart]
    at_start: bytes  # the parts that were used before any test
    tests: dict[
        str, bytes
    ]  # those that passed, by the digests of their ids, which may hold secrets
    sees_native_reads: bool
    ignored: frozenset[str]  # the patterns by which some of the tests were left out

    def pack(self) -> bytes:
        return _FORMAT + zstandard.compress(msgspec.msgpack.encode(self))


def unpack(data: bytes) -> Usage | None:
    try:
        content = zstandard.decompress(data[1:]) if data.startswith(_FORMAT) else b""
        return msgspec.msgpack.decode(content, type=Usage)
    except (zstandard.ZstdError, msgspec.DecodeError):
        return None


class PartNumbers(dict[FilePart, int]):
    """Gives each new part the next bit."""

    def __missing__(self, part: FilePart) -> int:
        self[part] = len(self)
        return self[part]


def to_bytes(bits: int) -> bytes:
    return bits.to_bytes((bits.bit_length() + 7) // 8)


def numbers_in(bits: int) -> Iterator[int]:
    return (number for number, bit in enumerate(reversed(f"{bits:b}")) if bit == "1")
