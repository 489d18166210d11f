"""A worker joins, checks in and leaves. Its session keeps each request to its own attempts."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response
from msgspec import structs
from starlette.requests import ClientDisconnect

import hotlap
from hotlap.common.errors import HotlapError
from hotlap.fleet import protocol
from hotlap.fleet.registry import Replaced, WorkerRegistry
from hotlap.server.service import Service
from hotlap.server.settings import Temporal
from hotlap.server.web.access import BodyLimit, worker
from hotlap.store.server.attempts import Attempt, AttemptOver
from hotlap.store.server.workers import WorkerSession

Number = Annotated[int, Path(ge=0, lt=1 << 63)]


class WorkerAuth:
    def __init__(self, service: Service, registry: WorkerRegistry) -> None:
        self.call = service.call
        self.registry = registry

    async def session(self, request: Request) -> WorkerSession:
        session = request.headers.get(protocol.SESSION_HEADER, "")
        return await self.call(self.registry.session, session, await worker(request))

    async def attempt(self, request: Request, attempt: Number) -> Attempt:
        session = request.headers.get(protocol.SESSION_HEADER, "")
        return await self.call(self.registry.own_attempt, session, await worker(request), attempt)


def worker_router(prefix: str, body_limit: int) -> APIRouter:
    dependencies = [Depends(worker), Depends(BodyLimit(body_limit)), Depends(_as_statuses)]
    return APIRouter(
        prefix=protocol.PREFIX + prefix, dependencies=dependencies, include_in_schema=False
    )


async def message(request: Request, kind: Any) -> Any:
    return protocol.decode(await request.body(), kind)


def reply(value: object) -> Response:
    return Response(msgspec.msgpack.encode(value), media_type=protocol.MEDIA_TYPE)


async def _as_statuses() -> AsyncIterator[None]:
    try:
        yield
    except Replaced as error:
        raise HTTPException(protocol.REPLACED, str(error)) from None
    except AttemptOver as error:
        raise HTTPException(protocol.OVER, str(error)) from None
    except ClientDisconnect:
        raise HTTPException(400, "the request was cut short") from None


def membership_routes(auth: WorkerAuth, temporal: Temporal) -> APIRouter:
    router, registry = worker_router("", body_limit=1 << 20), auth.registry
    files = ("ca_file", "cert_file", "key_file", "api_key_file")
    uses_tls = temporal.tls or any(getattr(temporal, name) for name in files)
    for_workers = structs.replace(temporal, tls=uses_tls, **dict.fromkeys(files, ""))

    @router.post("/join")
    async def join(request: Request, token: Annotated[str, Depends(worker)]) -> Response:
        joining: protocol.JoinRequest = await message(request, protocol.JoinRequest)
        if joining.version != hotlap.__version__:
            versions = f"the server has Hotlap {hotlap.__version__}, not {joining.version[:40]!r}"
            raise HotlapError(f"{versions}; install the same on this worker")
        own = await auth.call(registry.join, joining.name, token)
        queue = await auth.call(registry.task_queue, own.name)
        return reply(protocol.JoinReply(own.session, queue, for_workers))

    @router.post("/check-in")
    async def check_in(
        request: Request, own: Annotated[WorkerSession, Depends(auth.session)]
    ) -> Response:
        answer = asyncio.create_task(
            registry.check_in(own, await message(request, protocol.CheckIn))
        )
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
        await auth.call(registry.leave, own)
        return reply(None)

    return router
