"""An attempt's storage for the length of one request, with a path for the file that it moves."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.fleet.protocol import CACHE_KEY_HEADER, CacheQuery, chunks_of
from hotlap.server.service import Service
from hotlap.store.recorder import Recorder
from hotlap.store.server.attempts import Attempt, AttemptOver


@contextlib.contextmanager
def open_attempt_storage(service: Service, own: Attempt, path: Path) -> Iterator["AttemptStorage"]:
    try:
        yield AttemptStorage(service, own, path)
    except OSError as error:
        raise HotlapError(f"the server cannot keep or read the file: {error.strerror}") from None
    finally:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


class AttemptStorage:
    def __init__(self, service: Service, own: Attempt, path: Path) -> None:
        self.storage = service.orders.storage(own)
        self._service = service
        self._own = own
        self._path = path

    async def find_cache(self, query: CacheQuery) -> Response:
        into = self._path if query.wants_archive else None
        key = await self.storage.find_cache(query.version, query.keys, into)
        headers = {} if key is None else {CACHE_KEY_HEADER: quote(key)}
        return self._send(headers) if headers and into else Response(headers=headers)

    async def add_cache(self, request: Request, version: str, key: str) -> bool:
        return await self.storage.add_cache(version, key, await self._receive(request))

    async def fetch_artifact(self, number: int, run: int) -> Response:
        if not (artifact := await self._artifact(number, run)):
            raise HotlapError(f"artifact {number} is gone")
        await self.storage.fetch_artifact(artifact, self._path, run)
        return self._send({})

    async def add_artifact(
        self, request: Request, name: str, zipped: bool, days: float
    ) -> events.Artifact | None:
        """It is the job's at once, so that it goes too if the attempt is lost before it says so."""
        file, own = await self._receive(request), self._own
        if added := await self.storage.add_artifact(name, file, zipped=zipped, days=days):
            try:
                self._check_live()
            except AttemptOver:
                await self.storage.delete_artifact(added)
                raise
            Recorder(self._service.database)(events.Uploaded(own.run, own.job, added.id))
        return added

    async def delete_artifact(self, number: int) -> None:
        if artifact := await self._artifact(number):
            await self.storage.delete_artifact(artifact)

    async def inputs(self) -> dict[str, bytes]:
        await self.storage.fetch_inputs(self._path)
        return {file.name: file.read_bytes() for file in self._path.glob("*")}

    async def add_report(self, request: Request, kind: str) -> None:
        report = await request.body()
        self._check_live()
        try:
            await self.storage.add_report(self._own.job, kind, report)
        except (ValueError, RecursionError) as error:
            raise HotlapError(f"the report cannot be read: {error}") from None

    async def _artifact(self, number: int, run: int = 0) -> events.Artifact | None:
        return next((one for one in await self.storage.artifacts(run) if one.id == number), None)

    async def _receive(self, request: Request) -> Path:
        with self._path.open("wb") as file:
            async for chunk in request.stream():
                file.write(chunk)
        self._check_live()
        return self._path

    def _send(self, headers: dict[str, str]) -> Response:
        length = {"Content-Length": str(self._path.stat().st_size)}
        return StreamingResponse(chunks_of(self._path.open("rb")), headers=length | headers)

    def _check_live(self) -> None:
        """It may have been lost while its request was on the way."""
        self._service.attempts.live(self._own.id)
