"""The socket that a sandboxed job has in place of the Docker daemon's, whatever its client.

Requests are read one by one, so that `requests.py` can change some. Answers pass as they are,
except listings and descriptions, which are fetched whole. Those of builds are read on their way.
"""

import asyncio
import contextlib
import http.client
import io
import json
import re
from collections.abc import AsyncIterator
from pathlib import Path

from msgspec.structs import replace

from hotlap.common.tasks import in_daemon_thread
from hotlap.sandbox.docker.made_images import AnswerReader, answer_reader
from hotlap.sandbox.docker.names import JobNames
from hotlap.sandbox.docker.requests import JobRequests, Request
from hotlap.sandbox.docker.tags import with_tags

_BLOCK = 1 << 18
# After these, the connection carries a container's streams, with or without an Upgrade header.
_STREAMING = re.compile(r"/(containers/[^?]+/attach|exec/[^?]+/start)(\?|$)")
_ENDED = (OSError, EOFError, ValueError, asyncio.LimitOverrunError, http.client.HTTPException)


class ProxiedConnection:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, requests: JobRequests
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._requests = requests
        self._answer_reader: AnswerReader | None = None  # for the latest request

    async def serve(self, daemon: Path) -> None:
        with contextlib.closing(self._writer), contextlib.suppress(*_ENDED):
            try:
                answers, onward = await asyncio.open_unix_connection(daemon, limit=_BLOCK)
            except OSError as error:
                await self._refuse(f"Cannot connect to the Docker daemon at {daemon}: {error}")
                return
            sending = asyncio.create_task(self._send_requests(onward))
            try:
                while data := await answers.read(_BLOCK):
                    await self._note_tags(data)
                    self._writer.write(data)
                    await self._writer.drain()
            finally:
                sending.cancel()
                onward.transport.abort()

    async def _note_tags(self, data: bytes) -> None:
        tags, names = self._requests.tags, self._requests.names
        for tag, image_id in self._answer_reader(data) if self._answer_reader else ():
            if image_id:
                tags.set(tag, image_id)
            else:
                await in_daemon_thread(tags.set_as_it_is, names, tag)

    async def _refuse(self, message: str) -> None:
        await self._reader.readuntil(b"\r\n\r\n")
        head = "HTTP/1.1 502 Bad Gateway\r\nContent-Type: application/json\r\nConnection: close"
        self._writer.write(f"{head}\r\n\r\n{json.dumps({'message': message})}".encode())

    async def _send_requests(self, onward: asyncio.StreamWriter) -> None:
        """The end of the client's input is passed on: `docker run -i` goes on reading after it."""
        try:
            with contextlib.suppress(*_ENDED):
                while await self._send_request(onward):
                    pass
                await _copy(self._reader, onward)
        finally:
            with contextlib.suppress(OSError):
                onward.write_eof()

    async def _send_request(self, onward: asyncio.StreamWriter) -> bool:
        """Says whether another may follow."""
        line, _, fields = (await self._reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
        method, target, version = line.decode("latin-1").split(" ")
        headers = http.client.parse_headers(io.BytesIO(fields))
        request = Request.read(method, target)
        # Older versions of Compose do not name themselves, but they do ask by its labels.
        is_compose = "compose" in headers.get("User-Agent", "") or "docker.compose." in target
        names = replace(self._requests.names, is_compose=is_compose)
        requests = replace(self._requests, names=names)
        target = await in_daemon_thread(requests.target, request)
        self._answer_reader = answer_reader(request.path, request.query)
        start = f"{method} {target} {version}\r\n".encode("latin-1")
        if version == "HTTP/2.0":
            onward.write(start + fields)
            return False
        if "Upgrade" in headers or _STREAMING.search(target):
            # If the daemon refuses, further requests must not pass unread.
            onward.write(start + b"Connection: close\r\n".join(fields.rsplit(b"\r\n", 1)) + b"\r\n")
            return False
        body = None
        if request.has_names_in_body:
            if "Expect" in headers:
                self._writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            given = b"".join([data async for data in self._body(headers)])
            body = await in_daemon_thread(requests.body, request, given)
        if request.has_names_in_answer:
            self._writer.write(await in_daemon_thread(_answer, names, method, target, body))
            if version == "HTTP/1.0" or headers.get("Connection", "").lower() == "close":
                raise EOFError
            return True
        if body is not None:
            for name in ("Content-Length", "Transfer-Encoding", "Expect"):
                del headers[name]
            onward.write(start + _framed(headers.items(), body))
            return True
        onward.write(start + fields)
        is_chunked = "Transfer-Encoding" in headers
        async for data in self._body(headers):
            onward.write(b"%x\r\n%b\r\n" % (len(data), data) if is_chunked else data)
            await onward.drain()
        onward.write(b"0\r\n\r\n" if is_chunked else b"")
        return True

    async def _body(self, headers: http.client.HTTPMessage) -> AsyncIterator[bytes]:
        if "Transfer-Encoding" not in headers:
            async for data in self._blocks(int(headers.get("Content-Length", 0))):
                yield data
            return
        while size := int((await self._reader.readline()).partition(b";")[0], 16):
            async for data in self._blocks(size):
                yield data
            await self._reader.readline()
        while (await self._reader.readline()).strip():  # trailers
            pass

    async def _blocks(self, size: int) -> AsyncIterator[bytes]:
        for done in range(0, size, _BLOCK):
            yield await self._reader.readexactly(min(_BLOCK, size - done))


def _answer(names: JobNames, method: str, target: str, body: bytes | None) -> bytes:
    answer, text = names.ask(method, target, body)
    is_json = answer.headers.get_content_type() == "application/json"
    text = with_tags(names.shown(text)) if is_json else text
    framing = ("content-length", "transfer-encoding", "connection")
    kept = [(name, value) for name, value in answer.getheaders() if name.lower() not in framing]
    return f"HTTP/1.1 {answer.status} {answer.reason}\r\n".encode() + _framed(kept, text)


def _framed(headers: list[tuple[str, str]], body: bytes) -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers)
    return f"{lines}Content-Length: {len(body)}\r\n\r\n".encode("latin-1") + body


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    while data := await source.read(_BLOCK):
        target.write(data)
        await target.drain()
