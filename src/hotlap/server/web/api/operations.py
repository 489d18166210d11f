"""Shows what the server is doing: its workers, its queue and what it has been sent."""

from typing import Annotated

from fastapi import Query, Response

from hotlap.server.scheduling.scheduler import Waiting
from hotlap.server.web.api.openapi import READ, api_router, reply, returning
from hotlap.server.web.dependencies import ThisApp
from hotlap.server.web.views.workers import WorkerView, describe_workers
from hotlap.store.server.deliveries import Receipt

router = api_router("Operations")


@router.get("/repositories", dependencies=READ)
async def list_repositories(app: ThisApp) -> list[str]:
    return app.repositories


@router.get("/workers", dependencies=READ, responses=returning(list[WorkerView]))
def list_workers(app: ThisApp) -> Response:
    """With their devices and the jobs that they run."""
    return reply(describe_workers(app))


@router.get("/queue", dependencies=READ, responses=returning(list[Waiting]))
def list_queue(app: ThisApp) -> Response:
    """Runs and jobs that have not started, the oldest first, each with the reason."""
    return reply(app.service.waiting())


@router.get("/deliveries", dependencies=READ, responses=returning(list[Receipt]))
def list_deliveries(app: ThisApp, limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> Response:
    """The newest events, and what each started or why it did not."""
    return reply(app.service.inbox.recent(limit))
