"""What a layer records beside its files: what its steps depended on, and what they left."""

import hashlib
from pathlib import Path

import msgspec
from msgspec import Struct

_RECORD = "record"
_CHECKSUM = hashlib.sha256().digest_size


class SeenPath(Struct, frozen=True, array_like=True):
    path: bytes  # in the job's source
    access: int  # how much of it was seen
    state: bytes  # that much of it


class KeptStep(Struct, frozen=True):
    name: str
    seconds: float
    facts: dict[str, str]  # a digest of each, by the names that `JobFacts` knows
    seen: list[SeenPath]
    state: bytes  # of the job after it


class LayerRecord(Struct, frozen=True):
    """It has no version, since a layer serves only the version of Hotlap that made it."""

    job: str  # the one that made it
    run: int
    began: float  # its first step
    made: float
    facts: dict[str, str]  # of the job as a whole
    steps: list[KeptStep]
    contents: str  # a digest of the status of its files
    uv_builds: list[int]  # the files' times of uv's records of what its steps built


def write_record(layer: Path, record: LayerRecord) -> None:
    data = msgspec.msgpack.encode(record)
    (layer / _RECORD).write_bytes(hashlib.sha256(data).digest() + data)


def read_record(layer: Path) -> LayerRecord | None:
    """None if it is gone or damaged."""
    try:
        data = (layer / _RECORD).read_bytes()
        if hashlib.sha256(data[_CHECKSUM:]).digest() == data[:_CHECKSUM]:
            return msgspec.msgpack.decode(data[_CHECKSUM:], type=LayerRecord)
    except (OSError, msgspec.DecodeError):
        pass
    return None


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
