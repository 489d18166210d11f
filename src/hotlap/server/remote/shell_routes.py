"""The user's side of a remote shell. Only an admin may open one, and only its opener use it."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from msgspec import structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.shell_messages import ShellMessage, ShellRequest
from hotlap.server.remote.routes import decoded
from hotlap.server.service import Service
from hotlap.server.shells import ShellSession
from hotlap.server.web.access import AdminName, admin

Count = Annotated[int, Query(ge=0)]


def shell_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1/remote", tags=["hotlap shell --remote"])

    @router.get("/runs/{run}/kept", dependencies=[Depends(admin)])
    async def list_kept_jobs(run: int) -> list[int]:
        """The numbers of the failed jobs that a shell can be opened in."""
        kept = (key for one in service.scheduler.workers.values() for key in one.kept)
        return sorted({job for of_run, job in kept if of_run == run})

    @router.post("/shells")
    async def open_shell(request: Request, by: AdminName) -> str:
        asked: ShellRequest = decoded(await request.body(), ShellRequest)
        if not (worker := service.scheduler.keeper_of(asked.run, asked.job)):
            raise HotlapError(asked.not_kept)
        did = "opened a shell" if asked.script is None else "ran a command"
        entry = events.Noted(asked.run, asked.job, f"{by} {did} in it, on {worker}")
        await service.call(service.runs.emit, entry)
        asked = structs.replace(asked, idle_seconds=service.settings.shell_idle_time)
        service.shells.open(session := ShellSession(asked, worker, by))
        return session.id

    @router.put("/shells/{name}", status_code=204)
    async def type_in_shell(request: Request, by: AdminName, name: str, first: Count) -> None:
        messages = decoded(await request.body(), list[ShellMessage])
        await service.shells.find(name, user=by).input.put(first, messages)

    @router.get("/shells/{name}")
    async def read_shell(by: AdminName, name: str, after: Count) -> Response:
        messages = await service.shells.find(name, user=by).from_shell(after)
        return Response(msgspec.msgpack.encode(messages), media_type="application/vnd.msgpack")

    return router
