"""An attempt takes its job and its source, uses its run's storage, and reports how it goes."""

import shutil
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.tasks import in_daemon_thread
from hotlap.engine.messages import JobEnded
from hotlap.fleet.git_packs import pack
from hotlap.fleet.protocol import (
    CACHE_ID_HEADER,
    CACHE_KEY_HEADER,
    DIGEST_HEADER,
    LOCATION_HEADER,
    MEDIA_TYPE,
    CacheQuery,
    PackRequest,
    UploadedObject,
    chunks_of,
)
from hotlap.fleet.routes.membership import Number, WorkerAuth, message, reply, worker_router
from hotlap.fleet.routes.uploads import complete_upload
from hotlap.runner.storage import MAX_RETENTION_DAYS
from hotlap.server.service import Service
from hotlap.server.web.access import BodyLimit
from hotlap.source.mirror import Mirror
from hotlap.store.files.artifacts import artifact_pointer
from hotlap.store.files.blobs import POINTER_SUFFIX, Pointer
from hotlap.store.files.caches import cache_pointer
from hotlap.store.files.layout import mirror_folder
from hotlap.store.server.attempts import Attempt, AttemptLost, AttemptOver
from hotlap.worker.attempts import ReportedEvent
from hotlap.worker.reports import KINDS
from hotlap.worker.storage import LocalStorage

_TAKES_FILE = [Depends(BodyLimit(100 << 30))]
_TAKES_REPORT = [Depends(BodyLimit(2 * max(kind.max_bytes for kind in KINDS.values())))]
Run = Annotated[int, Query(ge=0, lt=1 << 63)]  # 0 is the attempt's own
Days = Annotated[float, Query(ge=0, le=MAX_RETENTION_DAYS)]


def attempt_routes(auth: WorkerAuth, service: Service) -> APIRouter:
    router = worker_router("/attempts/{attempt}", body_limit=64 << 20)
    its_own = Depends(auth.attempt)

    @router.post("/order")
    async def take_order(own: Annotated[Attempt, its_own]) -> Response:
        def accept() -> None:
            service.attempts.live(own.id)  # It may have been taken back a moment ago.
            auth.registry.table.accept(own.id)

        await service.call(accept)
        return reply(await service.request(own))

    @router.post("/source")
    async def fetch_source(request: Request, own: Annotated[Attempt, its_own]) -> Response:
        plan = await service.call(service.journal.plan, own.run)
        await service.restore_mirror(plan.source)
        folder = mirror_folder(service.settings.home, plan.source.identity)
        wanted: PackRequest = await message(request, PackRequest)
        return StreamingResponse(await pack(await in_daemon_thread(Mirror, folder), wanted))

    @router.put("/events/{batch}")
    async def record(request: Request, own: Annotated[Attempt, its_own], batch: Number) -> Response:
        happened = await message(request, list[ReportedEvent])
        await service.call(service.attempts.record, own.id, batch, happened)
        return reply(None)

    @router.put("/result")
    async def finish(request: Request, own: Annotated[Attempt, its_own]) -> Response:
        ended = await message(request, JobEnded | AttemptLost)
        await service.call(service.attempts.finish, own.id, ended)
        return reply(None)

    return router


class _Transfer(NamedTuple):
    """An attempt's storage for the length of one request, with a path for the file it moves."""

    service: Service
    attempt: Attempt
    storage: LocalStorage
    path: Path

    async def artifact(self, number: int, run: int = 0) -> events.Artifact | None:
        return next((one for one in await self.storage.artifacts(run) if one.id == number), None)

    async def receive(self, request: Request) -> tuple[Path, str]:
        """The file, or else a pointer to it in the bucket, with its digest."""
        received, digest = self.path, ""
        if request.headers.get("Content-Type") == MEDIA_TYPE:
            sent: UploadedObject = await message(request, UploadedObject)
            received = await complete_upload(self.service, self.attempt, sent, self.path)
            digest = sent.digest
        else:
            with self.path.open("wb") as file:
                async for chunk in request.stream():
                    file.write(chunk)
        await self.check_live()
        return received, digest

    def send(self, headers: dict[str, str]) -> Response:
        length = {"Content-Length": str(self.path.stat().st_size)}
        return StreamingResponse(chunks_of(self.path.open("rb")), headers=length | headers)

    async def check_live(self) -> None:
        """It may have been lost while its request was on the way."""
        await self.service.call(self.service.attempts.live, self.attempt.id)


def storage_routes(auth: WorkerAuth, service: Service, scratch: Path) -> APIRouter:
    router = worker_router("/attempts/{attempt}", body_limit=1 << 20)

    async def transfer(own: Annotated[Attempt, Depends(auth.attempt)]) -> AsyncIterator[_Transfer]:
        path = scratch / uuid.uuid4().hex
        try:
            yield _Transfer(service, own, await service.call(service.storage, own), path)
        except OSError as error:
            problem = f"the server cannot keep or read the file: {error.strerror}"
            raise HotlapError(problem) from None
        finally:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            path.with_suffix(POINTER_SUFFIX).unlink(missing_ok=True)

    its_own = Depends(transfer)
    _add_artifact_routes(router, service, its_own)

    @router.post("/caches/find")
    async def find_cache(request: Request, own: Annotated[_Transfer, its_own]) -> Response:
        query: CacheQuery = await message(request, CacheQuery)
        cache = await own.storage.match_cache(query.version, query.keys)
        if cache and query.damaged and query.damaged == cache.digest:
            await own.storage.reject_cache(cache)
        if cache and (pointer := cache_pointer(service.database, cache.id)):
            return await _located(
                pointer, cache.digest, _cache_headers(cache.key, cache.content_id)
            )
        into = own.path if query.wants_archive else None
        hit = await own.storage.find_cache(query.version, query.keys, into)
        headers = _cache_headers(*hit) if hit else {}
        return own.send(headers) if headers and into else Response(headers=headers)

    @router.put("/caches", dependencies=_TAKES_FILE)
    async def add_cache(
        request: Request, own: Annotated[_Transfer, its_own], version: str, key: str
    ) -> Response:
        return reply(await own.storage.add_cache(version, key, *await own.receive(request)))

    @router.get("/inputs")
    async def fetch_inputs(own: Annotated[_Transfer, its_own]) -> Response:
        await own.storage.fetch_inputs(own.path)
        return reply({file.name: file.read_bytes() for file in own.path.glob("*")})

    @router.put("/reports/{kind}", dependencies=_TAKES_REPORT)
    async def add_report(
        request: Request, own: Annotated[_Transfer, its_own], kind: str
    ) -> Response:
        report = await request.body()
        await own.check_live()
        try:
            await own.storage.add_report(own.attempt.job, kind, report)
        except (ValueError, RecursionError) as error:
            raise HotlapError(f"the report cannot be read: {error}") from None
        return reply(None)

    return router


def _cache_headers(key: str, entry: str) -> dict[str, str]:
    return {CACHE_KEY_HEADER: quote(key), CACHE_ID_HEADER: entry}


async def _located(pointer: Pointer, digest: str, headers: dict[str, str]) -> Response:
    url = await in_daemon_thread(pointer.bucket.url_to_read, pointer.name)
    return Response(headers=headers | {LOCATION_HEADER: url, DIGEST_HEADER: digest})


def _add_artifact_routes(router: APIRouter, service: Service, its_own: Any) -> None:
    @router.get("/artifacts")
    async def list_artifacts(own: Annotated[_Transfer, its_own], run: Run) -> Response:
        return reply(await own.storage.artifacts(run))

    @router.get("/artifacts/{number}")
    async def fetch_artifact(own: Annotated[_Transfer, its_own], number: int, run: Run) -> Response:
        if not (artifact := await own.artifact(number, run)):
            raise HotlapError(f"artifact {number} is gone")
        if pointer := artifact_pointer(service.database, run or own.attempt.run, number):
            return await _located(pointer, artifact.digest, {})
        await own.storage.fetch_artifact(artifact, own.path, run)
        return own.send({})

    @router.put("/artifacts", dependencies=_TAKES_FILE)
    async def add_artifact(
        request: Request, own: Annotated[_Transfer, its_own], name: str, zipped: bool, days: Days
    ) -> Response:
        file, digest = await own.receive(request)
        added = await own.storage.add_artifact(name, file, zipped=zipped, days=days, digest=digest)
        if added:
            try:
                await service.call(service.attempts.claim_artifact, own.attempt.id, added.id)
            except AttemptOver:
                await own.storage.delete_artifact(added)
                raise
        return reply(added)

    @router.delete("/artifacts/{number}")
    async def delete_artifact(own: Annotated[_Transfer, its_own], number: int) -> Response:
        if artifact := await own.artifact(number):
            await own.storage.delete_artifact(artifact)
        return reply(None)
