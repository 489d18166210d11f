"""The runner's `Storage`, served to the attempt that it belongs to."""

import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from hotlap.fleet.protocol import CacheQuery
from hotlap.fleet.routes.attempt_storage import AttemptStorage, open_attempt_storage
from hotlap.fleet.routes.auth import WorkerAuth, message, reply, worker_router
from hotlap.runner.storage import MAX_RETENTION_DAYS
from hotlap.server.service import Service
from hotlap.server.web.access import BodyLimit
from hotlap.store.server.attempts import Attempt
from hotlap.worker.reports import KINDS

_TAKES_FILE = [Depends(BodyLimit(100 << 30))]
_TAKES_REPORT = [Depends(BodyLimit(2 * max(kind.max_bytes for kind in KINDS.values())))]
Run = Annotated[int, Query(ge=0, lt=1 << 63)]  # 0 is the attempt's own
Days = Annotated[float, Query(ge=0, le=MAX_RETENTION_DAYS)]


def storage_routes(auth: WorkerAuth, service: Service, scratch: Path) -> APIRouter:
    router = worker_router("/attempts/{attempt}", body_limit=1 << 20)

    async def storage_for(
        own: Annotated[Attempt, Depends(auth.attempt)],
    ) -> AsyncIterator[AttemptStorage]:
        async with open_attempt_storage(service, own, scratch / uuid.uuid4().hex) as storage:
            yield storage

    its_own = Depends(storage_for)

    @router.post("/caches/find")
    async def find_cache(request: Request, storage: Annotated[AttemptStorage, its_own]) -> Response:
        return await storage.find_cache(await message(request, CacheQuery))

    @router.put("/caches", dependencies=_TAKES_FILE)
    async def add_cache(
        request: Request, storage: Annotated[AttemptStorage, its_own], version: str, key: str
    ) -> Response:
        return reply(await storage.add_cache(request, version, key))

    @router.get("/artifacts")
    async def list_artifacts(storage: Annotated[AttemptStorage, its_own], run: Run) -> Response:
        return reply(await storage.files.artifacts(run))

    @router.get("/artifacts/{number}")
    async def fetch_artifact(
        storage: Annotated[AttemptStorage, its_own], number: int, run: Run
    ) -> Response:
        return await storage.fetch_artifact(number, run)

    @router.put("/artifacts", dependencies=_TAKES_FILE)
    async def add_artifact(
        request: Request,
        storage: Annotated[AttemptStorage, its_own],
        name: str,
        zipped: bool,
        days: Days,
    ) -> Response:
        return reply(await storage.add_artifact(request, name, zipped, days))

    @router.delete("/artifacts/{number}")
    async def delete_artifact(storage: Annotated[AttemptStorage, its_own], number: int) -> Response:
        await storage.delete_artifact(number)
        return reply(None)

    @router.get("/inputs")
    async def fetch_inputs(storage: Annotated[AttemptStorage, its_own]) -> Response:
        return reply(await storage.inputs())

    @router.put("/reports/{kind}", dependencies=_TAKES_REPORT)
    async def add_report(
        request: Request, storage: Annotated[AttemptStorage, its_own], kind: str
    ) -> Response:
        await storage.add_report(request, kind)
        return reply(None)

    return router
