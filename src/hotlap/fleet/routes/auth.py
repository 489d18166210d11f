"""Finds the worker behind a request, and keeps it to its own attempts."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response
from starlette.requests import ClientDisconnect

from hotlap.fleet.protocol import MEDIA_TYPE, OVER, PREFIX, REPLACED, SESSION_HEADER, decode
from hotlap.fleet.registry import Replaced, WorkerRegistry
from hotlap.server.service import Service
from hotlap.server.web.access import BodyLimit, worker
from hotlap.store.server.attempts import Attempt, AttemptOver
from hotlap.store.server.workers import WorkerSession

Number = Annotated[int, Path(ge=0, lt=1 << 63)]


class WorkerAuth:
    def __init__(self, service: Service, registry: WorkerRegistry) -> None:
        self.call = service.call
        self.registry = registry

    async def session(self, request: Request) -> WorkerSession:
        session = request.headers.get(SESSION_HEADER, "")
        return await self.call(self.registry.session, session, await worker(request))

    async def attempt(self, request: Request, attempt: Number) -> Attempt:
        session = request.headers.get(SESSION_HEADER, "")
        return await self.call(self.registry.own_attempt, session, await worker(request), attempt)


def worker_router(prefix: str, body_limit: int) -> APIRouter:
    dependencies = [Depends(worker), Depends(BodyLimit(body_limit)), Depends(_as_statuses)]
    return APIRouter(prefix=PREFIX + prefix, dependencies=dependencies, include_in_schema=False)


async def message(request: Request, kind: Any) -> Any:
    return decode(await request.body(), kind)


def reply(value: object) -> Response:
    return Response(msgspec.msgpack.encode(value), media_type=MEDIA_TYPE)


async def _as_statuses() -> AsyncIterator[None]:
    try:
        yield
    except Replaced as error:
        raise HTTPException(REPLACED, str(error)) from None
    except AttemptOver as error:
        raise HTTPException(OVER, str(error)) from None
    except ClientDisconnect:
        raise HTTPException(400, "the request was cut short") from None
