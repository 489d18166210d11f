"""A worker joins, keeps checking in, and leaves."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from msgspec import structs

import hotlap
from hotlap.common.errors import HotlapError
from hotlap.fleet.protocol import CheckIn, JoinReply, JoinRequest
from hotlap.fleet.routes.auth import WorkerAuth, message, reply, worker_router
from hotlap.server.settings import Temporal
from hotlap.server.web.access import worker
from hotlap.store.server.workers import WorkerSession


def membership_routes(auth: WorkerAuth, temporal: Temporal) -> APIRouter:
    router, registry = worker_router("", body_limit=1 << 20), auth.registry
    files = ("ca_file", "cert_file", "key_file", "api_key_file")
    uses_tls = temporal.tls or any(getattr(temporal, name) for name in files)
    for_workers = structs.replace(temporal, tls=uses_tls, **dict.fromkeys(files, ""))

    @router.post("/join")
    async def join(request: Request, token: Annotated[str, Depends(worker)]) -> Response:
        joining: JoinRequest = await message(request, JoinRequest)
        if joining.version != hotlap.__version__:
            versions = f"the server has Hotlap {hotlap.__version__}, not {joining.version[:40]!r}"
            raise HotlapError(f"{versions}; install the same on this worker")
        own = await auth.call(registry.join, joining.name, token)
        return reply(
            JoinReply(own.session, await auth.call(registry.task_queue, own.name), for_workers)
        )

    @router.post("/check-in")
    async def check_in(
        request: Request, own: Annotated[WorkerSession, Depends(auth.session)]
    ) -> Response:
        answer = asyncio.create_task(registry.check_in(own, await message(request, CheckIn)))
        hang_up = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([answer, hang_up], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            return Response(status_code=503)  # The server is stopping.
        finally:
            hang_up.cancel()
            is_unanswered = answer.cancel()
        return Response(status_code=503) if is_unanswered else reply(answer.result())

    @router.post("/leave")
    async def leave(own: Annotated[WorkerSession, Depends(auth.session)]) -> Response:
        await auth.call(registry.dismiss, own.name, f"the worker {own.name} was stopped")
        return reply(None)

    return router
