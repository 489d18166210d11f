"""What workers and the server say to each other over HTTP, as MessagePack."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, BinaryIO

import msgspec
from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.server.settings import Temporal
from hotlap.worker.capacity import WorkerCapacity

PREFIX = "/api/v1/fleet"
SESSION_HEADER = "Hotlap-Session"
CACHE_KEY_HEADER, CACHE_ID_HEADER = "Hotlap-Cache-Key", "Hotlap-Cache-Id"
# In place of a file that is in a bucket: its signed URL, and its SHA-256.
LOCATION_HEADER, DIGEST_HEADER = "Hotlap-Location", "Hotlap-Digest"
CHUNK_BYTES = 1 << 20
MEDIA_TYPE = "application/vnd.msgpack"
# The statuses that say: another process has this worker's name, and this attempt is over.
REPLACED, OVER = 409, 410


class JoinRequest(Struct, frozen=True):
    name: str
    version: str


class JoinReply(Struct, frozen=True):
    session: str
    task_queue: str
    temporal: Temporal  # without the server's own files


class CheckIn(Struct, frozen=True):
    """The server holds its answer until it has news, or for `check_in_seconds`."""

    offer: WorkerCapacity
    running: list[int]
    stops: dict[int, int]  # as in the last news
    viewed: list[int] = []  # likewise


class CheckInReply(Struct, frozen=True):
    stops: dict[int, int]  # CANCEL or KILL, by attempt
    over: list[int]  # those that it runs, though they no longer count
    # Temporal can lose a task to a poll that has just ended, and would notice only minutes later.
    missed: list[int]
    shells: list[str] = []  # that users wait for it to open
    viewed: list[int] = []  # the runs of its jobs whose logs someone is reading
    batch_seconds: float = 0  # for which the logs of the others may wait


class PackRequest(Struct, frozen=True):
    wanted: list[str]
    had: list[str]  # commits, each with its whole history


class CacheQuery(Struct, frozen=True):
    version: str
    keys: list[str]
    wants_archive: bool
    damaged: str = ""  # the digest of the one that the worker has just found to be so


class UploadedObject(Struct, frozen=True):
    """In place of a file that the worker has put in the bucket."""

    name: str
    tags: list[str]  # that the bucket gave each part
    digest: str


def check_in_seconds(temporal: Temporal) -> float:
    return min(10, temporal.heartbeat_timeout / 4)


def decode(body: bytes, kind: Any) -> Any:
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        fix = "run the same version of Hotlap on the server and its workers"
        raise HotlapError(f"cannot read this message ({error}); {fix}") from None


async def chunks_of(file: BinaryIO) -> AsyncIterator[bytes]:
    with file:
        while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
            yield chunk
