"""A worker's transfers to and from the bucket. It has no credentials, only signed URLs."""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import httpx

from hotlap.common.errors import HotlapError
from hotlap.fleet.protocol import CHUNK_BYTES

T = TypeVar("T")
_PART_BYTES = 64 << 20
_MOST_PARTS = 10_000
_OUTAGE_SECONDS = 60


async def download(url: str, into: Path) -> None:
    """If the object is gone, the file is empty, which its digest will tell."""

    async def once(client: httpx.AsyncClient) -> None:
        with into.open("wb") as file:
            async with client.stream("GET", url) as answer:
                if answer.status_code != httpx.codes.NOT_FOUND:
                    async for chunk in answer.raise_for_status().aiter_bytes():
                        file.write(chunk)

    await _through_outage(once)


async def upload(file: Path, sign: Callable[[int], Awaitable[str]]) -> list[str]:
    """`sign` gives the URL for a part's number. Returns the tag of each part."""
    size = file.stat().st_size
    step = max(_PART_BYTES, math.ceil(size / _MOST_PARTS))

    async def send(start: int, client: httpx.AsyncClient) -> str:
        url, length = await sign(start // step + 1), min(step, size - start)
        headers = {"Content-Length": str(length)}
        answer = await client.put(url, content=_part(file, start, length), headers=headers)
        return answer.raise_for_status().headers["ETag"]

    return [await _through_outage(partial(send, start)) for start in range(0, size or 1, step)]


async def _part(file: Path, start: int, length: int) -> AsyncIterator[bytes]:
    with file.open("rb") as data:
        data.seek(start)
        for done in range(0, length, CHUNK_BYTES):
            yield await asyncio.to_thread(data.read, min(CHUNK_BYTES, length - done))


async def _through_outage(once: Callable[[httpx.AsyncClient], Awaitable[T]]) -> T:
    """No message quotes the URL, which would let the log's readers use it."""
    pause, give_up = 0.25, math.inf
    while True:
        try:
            async with httpx.AsyncClient(timeout=60, verify=_certificates()) as client:
                return await once(client)
        except (httpx.TransportError, httpx.HTTPStatusError) as error:
            status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0
            give_up = min(give_up, time.monotonic() + _OUTAGE_SECONDS)
            if time.monotonic() > give_up or (0 < status < 500 and status not in (408, 429)):
                cause = f"it answered {status}" if status else str(error) or type(error).__name__
                host = error.request.url.host
                raise HotlapError(f"cannot use the bucket at {host}: {cause}") from None
        await asyncio.sleep(pause := min(2 * pause, 8))


@cache
def _certificates() -> ssl.SSLContext:
    return ssl.create_default_context()
