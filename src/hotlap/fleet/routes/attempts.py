"""A worker takes an attempt's order and its source, and reports its events and its result."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse

from hotlap.common.tasks import in_daemon_thread
from hotlap.engine.messages import JobEnded
from hotlap.fleet.packs import pack
from hotlap.fleet.protocol import PackRequest, ReportedEvent
from hotlap.fleet.routes.auth import Number, WorkerAuth, message, reply, worker_router
from hotlap.server.service import Service
from hotlap.source.mirror import Mirror
from hotlap.store.server.attempts import Attempt


def attempt_routes(callers: WorkerAuth, service: Service) -> APIRouter:
    router = worker_router("/attempts/{attempt}", body_limit=64 << 20)
    its_own = Depends(callers.attempt)

    @router.post("/order")
    async def take_order(own: Annotated[Attempt, its_own]) -> Response:
        callers.roster.accept(own)
        return reply(service.orders.order(own))

    @router.post("/source")
    async def fetch_source(request: Request, own: Annotated[Attempt, its_own]) -> Response:
        folder = service.journal.plan(own.run).source.mirror(service.settings.home)
        wish: PackRequest = await message(request, PackRequest)
        return StreamingResponse(await pack(await in_daemon_thread(Mirror, folder), wish))

    @router.put("/events/{batch}")
    async def record(request: Request, own: Annotated[Attempt, its_own], batch: Number) -> Response:
        service.attempts.record(own.id, batch, await message(request, list[ReportedEvent]))
        return reply(None)

    @router.put("/result")
    async def finish(request: Request, own: Annotated[Attempt, its_own]) -> Response:
        service.attempts.finish(own.id, await message(request, JobEnded))
        return reply(None)

    return router
