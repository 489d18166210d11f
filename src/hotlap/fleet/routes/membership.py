"""A worker joins, keeps checking in, and leaves."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from msgspec import structs

import hotlap
from hotlap.common.errors import HotlapError
from hotlap.fleet.protocol import CheckIn, JoinReply, JoinRequest
from hotlap.fleet.registry import WorkerSession
from hotlap.fleet.routes.auth import WorkerAuth, message, reply, worker_router
from hotlap.server.settings import Temporal
from hotlap.server.web.access import worker


def membership_routes(callers: WorkerAuth, temporal: Temporal) -> APIRouter:
    router, roster = worker_router("", body_limit=1 << 20), callers.roster
    files = ("ca_file", "cert_file", "key_file", "api_key_file")
    uses_tls = temporal.tls or any(getattr(temporal, name) for name in files)
    for_workers = structs.replace(temporal, tls=uses_tls, **dict.fromkeys(files, ""))

    @router.post("/join")
    async def join(request: Request, token: Annotated[str, Depends(worker)]) -> Response:
        hello: JoinRequest = await message(request, JoinRequest)
        if hello.version != hotlap.__version__:
            versions = f"the server has Hotlap {hotlap.__version__}, not {hello.version[:40]!r}"
            raise HotlapError(f"{versions}; install the same on this worker")
        member = roster.join(hello.name, token)
        return reply(JoinReply(member.session, roster.task_queue(member.name), for_workers))

    @router.post("/check-in")
    async def check_in(
        request: Request, member: Annotated[WorkerSession, Depends(callers.member)]
    ) -> Response:
        news = asyncio.create_task(roster.check_in(member, await message(request, CheckIn)))
        hang_up = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([news, hang_up], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            return Response(status_code=503)  # The server is stopping.
        finally:
            hang_up.cancel()
            is_unanswered = news.cancel()
        return Response(status_code=503) if is_unanswered else reply(news.result())

    @router.post("/leave")
    async def leave(member: Annotated[WorkerSession, Depends(callers.member)]) -> Response:
        roster.dismiss(member.name, f"the worker {member.name} was stopped")
        return reply(None)

    return router
