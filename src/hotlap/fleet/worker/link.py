"""A worker's calls to the server. Each is safe to repeat, and is repeated through an outage."""

import asyncio
import logging
import random
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import httpx
import msgspec

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Interrupted, unless
from hotlap.fleet import protocol
from hotlap.store.server.attempts import AttemptOver

T = TypeVar("T")
_log = logging.getLogger(__name__)
_TIMEOUT = httpx.Timeout(60, connect=5, pool=None)
_TRANSFER_TIMEOUT = httpx.Timeout(600, connect=5, pool=None)  # Packing and hashing are silent.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2
_AWAY = (404, 408, 429, 502, 503, 504, 507)  # Some proxies say 404 while the server is down.
_TRIES_ON_A_FAULT = 5


class Dismissed(HotlapError):
    """The server will have nothing more to do with this process."""


class ServerConnection:
    """The connections, and what is known of the server's health."""

    def __init__(self, url: str, token: str) -> None:
        self.url = url
        self.http = httpx.AsyncClient(
            base_url=url + protocol.PREFIX,
            headers={"Authorization": f"Bearer {token}"},
            timeout=_TIMEOUT,
            # Uvicorn closes an idle connection after 5 s, and a call must not race with that.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=4),
            verify=ssl.create_default_context() if url.startswith("https:") else False,
        )
        self._is_away = False

    def note(self, trouble: str) -> None:
        if trouble and not self._is_away:
            _log.warning("cannot reach %s: %s; trying until it answers", self.url, trouble)
        elif self._is_away and not trouble:
            _log.warning("%s answers again", self.url)
        self._is_away = bool(trouble)


class ServerLink:
    """Calls under one path. Once it is cut, those in flight and all later ones are refused."""

    def __init__(
        self, server: ServerConnection, path: str = "", on_cut: Callable[[], None] = lambda: None
    ) -> None:
        self.is_cut = asyncio.Event()
        self._on_cut = on_cut
        self._server = server
        self._path = path

    def cut(self) -> None:
        self.is_cut.set()
        self._on_cut()

    async def call(
        self, method: str, path: str, value: object = None, kind: Any = None, **query: Any
    ) -> Any:
        """Bytes are sent as they are."""
        body = value if isinstance(value, bytes) else _encoded(value)

        async def once() -> Any:
            answer = await self._server.http.request(
                method, self._path + path, content=body, params=query
            )
            return protocol.decode(answer.raise_for_status().content, kind)

        return await self._until_cut(once)

    async def upload(
        self, path: str, file: Path | protocol.UploadedObject, kind: Any, **query: Any
    ) -> tuple[Any, bool]:
        """The answer, and whether an earlier try may have arrived too."""
        tries = 0

        async def once() -> Any:
            nonlocal tries
            tries += 1
            put = partial(
                self._server.http.put, self._path + path, params=query, timeout=_TRANSFER_TIMEOUT
            )
            if isinstance(file, Path):
                with file.open("rb") as data:
                    length = {"Content-Length": str(file.stat().st_size)}
                    answer = await put(content=protocol.chunks_of(data), headers=length)
            else:
                answer = await put(
                    content=_encoded(file), headers={"Content-Type": protocol.MEDIA_TYPE}
                )
            return protocol.decode(answer.raise_for_status().content, kind)

        return await self._until_cut(once), tries > 1

    async def download(
        self, method: str, path: str, value: object, into: Path, **query: Any
    ) -> httpx.Headers:
        async def once() -> httpx.Headers:
            async with self._server.http.stream(
                method,
                self._path + path,
                content=_encoded(value),
                params=query,
                timeout=_TRANSFER_TIMEOUT,
            ) as answer:
                if not answer.is_success:
                    await answer.aread()
                    answer.raise_for_status()
                with into.open("wb") as file:
                    async for chunk in answer.aiter_bytes():
                        file.write(chunk)
            return answer.headers

        return await self._until_cut(once)

    async def _until_cut(self, once: Callable[[], Awaitable[T]]) -> T:
        try:
            return await unless(self.is_cut, self._repeat(once))
        except Interrupted:
            raise AttemptOver("the attempt is over") from None

    async def _repeat(self, once: Callable[[], Awaitable[T]]) -> T:
        pause, faults = _FIRST_PAUSE, 0
        while True:
            try:
                result = await once()
            except httpx.TransportError as error:
                self._server.note(str(error) or type(error).__name__)
            except httpx.HTTPStatusError as error:
                faults += error.response.status_code not in _AWAY
                self._check_retry(error.response, faults)
            else:
                self._server.note("")
                return result
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _check_retry(self, answer: httpx.Response, faults: int) -> None:
        """Returns if the call is worth another try."""
        status, detail = answer.status_code, _detail(answer)
        if status == protocol.OVER:
            self.cut()
            raise AttemptOver(detail)
        if status in (401, 403, protocol.REPLACED):
            raise Dismissed(f"{self._server.url} refuses this worker: {detail}")
        if status == 404 and protocol.SESSION_HEADER not in answer.request.headers:
            fix = "check the address, and that its hotlap.toml has [temporal]"
            raise Dismissed(f"{self._server.url} takes no workers; {fix}")
        if status not in _AWAY and (status < 500 or faults >= _TRIES_ON_A_FAULT):
            raise HotlapError(detail)
        self._server.note(detail)


def _encoded(value: object) -> bytes | None:
    return None if value is None else msgspec.msgpack.encode(value)


def _detail(answer: httpx.Response) -> str:
    try:
        return str(answer.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return f"the server answered {answer.status_code} {answer.reason_phrase}"
