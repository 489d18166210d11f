"""A worker takes an attempt's job and its source, and reports its events and its result."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse

from hotlap.common.tasks import in_daemon_thread
from hotlap.engine.messages import JobEnded
from hotlap.fleet.packs import pack
from hotlap.fleet.protocol import PackRequest
from hotlap.fleet.routes.auth import Number, WorkerAuth, message, reply, worker_router
from hotlap.server.service import Service
from hotlap.source.mirror import Mirror
from hotlap.store.files.layout import mirror_folder
from hotlap.store.server.attempts import Attempt
from hotlap.worker.attempts import JobRequest
from hotlap.worker.outbox import ReportedEvent


def attempt_routes(auth: WorkerAuth, service: Service) -> APIRouter:
    router = worker_router("/attempts/{attempt}", body_limit=64 << 20)
    its_own = Depends(auth.attempt)

    @router.post("/order")
    async def take_order(own: Annotated[Attempt, its_own]) -> Response:
        def accept() -> JobRequest:
            service.attempts.live(own.id)  # It may have been taken back a moment ago.
            auth.registry.table.accept(own.id)
            return service.requests.request(own)

        return reply(await service.call(accept))

    @router.post("/source")
    async def fetch_source(request: Request, own: Annotated[Attempt, its_own]) -> Response:
        plan = await service.call(service.journal.plan, own.run)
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
        await service.call(service.attempts.finish, own.id, await message(request, JobEnded))
        return reply(None)

    return router
