"""Shows what the server is doing: its workers, its queue and what it has been sent."""

from typing import Annotated

from fastapi import Query, Response

from hotlap.server.scheduling.waiting import Waiting
from hotlap.server.web.api.replies import READ, api_router, giving, reply
from hotlap.server.web.site import ThisSite
from hotlap.server.web.views.workers import WorkerView, describe_workers
from hotlap.store.server.deliveries import Receipt

router = api_router("Operations")


@router.get("/repositories", dependencies=READ)
async def list_repositories(site: ThisSite) -> list[str]:
    return site.repositories


@router.get("/workers", dependencies=READ, responses=giving(list[WorkerView]))
async def list_workers(site: ThisSite) -> Response:
    """With their devices and the jobs that they run."""
    return reply(describe_workers(site.service))


@router.get("/queue", dependencies=READ, responses=giving(list[Waiting]))
async def list_queue(site: ThisSite) -> Response:
    """Runs and jobs that have not started, the oldest first, each with the reason."""
    return reply(site.service.waiting())


@router.get("/deliveries", dependencies=READ, responses=giving(list[Receipt]))
async def list_deliveries(
    site: ThisSite, limit: Annotated[int, Query(ge=1, le=10_000)] = 100
) -> Response:
    """The newest events, and what each started or why it did not."""
    return reply(site.service.inbox.recent(limit))
