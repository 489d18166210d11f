"""Finds the worker behind a request, and keeps it to its own attempts."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response
from starlette.requests import ClientDisconnect

from hotlap.fleet.protocol import MEDIA_TYPE, OVER, PREFIX, REPLACED, SESSION_HEADER, decode
from hotlap.fleet.registry import Replaced, WorkerRegistry, WorkerSession
from hotlap.server.web.access import BodyLimit, worker
from hotlap.store.server.attempts import Attempt, AttemptOver

Number = Annotated[int, Path(ge=0, lt=1 << 63)]


class WorkerAuth:
    def __init__(self, roster: WorkerRegistry) -> None:
        self.roster = roster

    async def member(self, request: Request) -> WorkerSession:
        return self.roster.member(request.headers.get(SESSION_HEADER, ""), await worker(request))

    async def attempt(self, request: Request, attempt: Number) -> Attempt:
        return self.roster.own_attempt(await self.member(request), attempt)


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
