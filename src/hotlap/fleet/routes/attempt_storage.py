"""An attempt's storage for the length of one request, with a path for the file that it moves."""

import contextlib
import shutil
from collections.abc import AsyncIterator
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
from hotlap.worker.storage import LocalStorage


@contextlib.asynccontextmanager
async def open_attempt_storage(
    service: Service, own: Attempt, path: Path
) -> AsyncIterator["AttemptStorage"]:
    try:
        yield AttemptStorage(service, own, await service.call(service.requests.storage, own), path)
    except OSError as error:
        raise HotlapError(f"the server cannot keep or read the file: {error.strerror}") from None
    finally:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


class AttemptStorage:
    def __init__(self, service: Service, own: Attempt, files: LocalStorage, path: Path) -> None:
        self.files = files
        self._service = service
        self._own = own
        self._path = path

    async def find_cache(self, query: CacheQuery) -> Response:
        into = self._path if query.wants_archive else None
        key = await self.files.find_cache(query.version, query.keys, into)
        headers = {} if key is None else {CACHE_KEY_HEADER: quote(key)}
        return self._send(headers) if headers and into else Response(headers=headers)

    async def add_cache(self, request: Request, version: str, key: str) -> bool:
        return await self.files.add_cache(version, key, await self._receive(request))

    async def fetch_artifact(self, number: int, run: int) -> Response:
        if not (artifact := await self._artifact(number, run)):
            raise HotlapError(f"artifact {number} is gone")
        await self.files.fetch_artifact(artifact, self._path, run)
        return self._send({})

    async def add_artifact(
        self, request: Request, name: str, zipped: bool, days: float
    ) -> events.Artifact | None:
        """It is the job's at once, so that it goes too if the attempt is lost before it says so."""
        file, own = await self._receive(request), self._own
        if added := await self.files.add_artifact(name, file, zipped=zipped, days=days):
            try:
                await self._check_live()
            except AttemptOver:
                await self.files.delete_artifact(added)
                raise
            uploaded = events.Uploaded(own.run, own.job, added.id)
            await self._service.call(Recorder(self._service.database), uploaded)
        return added

    async def delete_artifact(self, number: int) -> None:
        if artifact := await self._artifact(number):
            await self.files.delete_artifact(artifact)

    async def inputs(self) -> dict[str, bytes]:
        await self.files.fetch_inputs(self._path)
        return {file.name: file.read_bytes() for file in self._path.glob("*")}

    async def add_report(self, request: Request, kind: str) -> None:
        report = await request.body()
        await self._check_live()
        try:
            await self.files.add_report(self._own.job, kind, report)
        except (ValueError, RecursionError) as error:
            raise HotlapError(f"the report cannot be read: {error}") from None

    async def _artifact(self, number: int, run: int = 0) -> events.Artifact | None:
        return next((one for one in await self.files.artifacts(run) if one.id == number), None)

    async def _receive(self, request: Request) -> Path:
        with self._path.open("wb") as file:
            async for chunk in request.stream():
                file.write(chunk)
        await self._check_live()
        return self._path

    def _send(self, headers: dict[str, str]) -> Response:
        length = {"Content-Length": str(self._path.stat().st_size)}
        return StreamingResponse(chunks_of(self._path.open("rb")), headers=length | headers)

    async def _check_live(self) -> None:
        """It may have been lost while its request was on the way."""
        await self._service.call(self._service.attempts.live, self._own.id)
