"""Shows what the server is doing: its workers, its queue and what it has been sent."""

from typing import Annotated

from fastapi import Query, Response

from hotlap.server.scheduling.pools import WorkerPoolStatus
from hotlap.server.scheduling.scheduler import Waiting
from hotlap.server.web.access import Visible
from hotlap.server.web.api.openapi import READ, api_router, reply, returning
from hotlap.server.web.dependencies import Days, ThisApp
from hotlap.server.web.views.workers import WorkerView, describe_workers, whole_queue
from hotlap.store.search import is_among
from hotlap.store.server.deliveries import Receipt
from hotlap.store.usage import WorkflowUsage, usage_by_workflow

router = api_router("Operations")


@router.get("/repositories", dependencies=READ)
async def list_repositories(app: ThisApp, only: Visible) -> list[str]:
    return [one for one in app.repositories if is_among(one, only)]


@router.get("/workers", dependencies=READ, responses=returning(list[WorkerView]))
def list_workers(app: ThisApp) -> Response:
    """With their jobs, and each device's holder, health and jobs of the last day."""
    return reply(describe_workers(app))


@router.get("/pools", dependencies=READ, responses=returning(list[WorkerPoolStatus]))
async def list_pools(app: ThisApp) -> Response:
    """With the workers that each was asked for, and the output of those that failed."""
    return reply([pool.status for pool in app.service.scheduler.pools])


@router.get("/usage", dependencies=READ, responses=returning(list[WorkflowUsage]))
def list_usage(app: ThisApp, only: Visible, days: Days = 7) -> Response:
    """Device hours and waiting time by workflow, the largest user first."""
    return reply(usage_by_workflow(app.database, days, only))


@router.get("/queue", dependencies=READ, responses=returning(list[Waiting]))
def list_queue(app: ThisApp) -> Response:
    """Runs and jobs that have not started, the oldest first, each with the reason."""
    return reply(whole_queue(app))


@router.get("/deliveries", dependencies=READ, responses=returning(list[Receipt]))
def list_deliveries(app: ThisApp, limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> Response:
    """The newest events, and what each started or why it did not."""
    return reply(app.service.inbox.recent(limit))
