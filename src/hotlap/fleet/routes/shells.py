"""A worker's side of a remote shell."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from hotlap.common.shell_messages import ShellMessage
from hotlap.fleet.routes.membership import Number, WorkerAuth, message, reply, worker_router
from hotlap.server.shells import ShellSession, ShellSessions
from hotlap.store.server.workers import WorkerSession


def worker_shell_routes(auth: WorkerAuth, shells: ShellSessions) -> APIRouter:
    router = worker_router("/shells/{name}", body_limit=8 << 20)

    async def session(
        name: str, own: Annotated[WorkerSession, Depends(auth.session)]
    ) -> ShellSession:
        return shells.find(name, worker=own.name)

    its_own = Depends(session)

    @router.post("/request")
    async def take(own: Annotated[ShellSession, its_own]) -> Response:
        own.is_taken = True
        return reply(own.request)

    @router.put("/output/{first}")
    async def show(
        request: Request, own: Annotated[ShellSession, its_own], first: Number
    ) -> Response:
        await own.output.put(first, await message(request, list[ShellMessage]))
        return reply(None)

    @router.get("/input/{after}")
    async def read(own: Annotated[ShellSession, its_own], after: Number) -> Response:
        return reply(await own.from_user(after))

    return router
