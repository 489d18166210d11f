"""`hotlap runner --remote` asks for runners, and their workers report on them."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from hotlap.fleet.github_runners import GitHubRunners
from hotlap.fleet.routes.membership import WorkerAuth, message, reply, worker_router
from hotlap.server.remote.routes import decoded
from hotlap.server.web.access import BodyLimit, admin
from hotlap.server.web.dependencies import RunId
from hotlap.store.server.attempts import Attempt
from hotlap.worker.github_runner.job import GitHubJob
from hotlap.worker.github_runner.messages import RunnerOrder, RunnerRequest, RunnerState


def listener_routes(auth: WorkerAuth, runners: GitHubRunners) -> APIRouter:
    guards = [Depends(admin), Depends(BodyLimit(1 << 20))]
    router = APIRouter(
        prefix="/api/v1/github-runners", dependencies=guards, include_in_schema=False
    )

    @router.get("")
    async def confirm() -> None:
        """Only a fleet's server has this."""

    @router.post("")
    async def begin(request: Request) -> int:
        return await auth.call(runners.begin, decoded(await request.body(), RunnerRequest))

    @router.put("/{run}")
    async def take_order(run: RunId, request: Request) -> Response:
        order = decoded(await request.body(), RunnerOrder)
        return reply(await auth.call(runners.take_order, run, order))

    return router


def runner_routes(auth: WorkerAuth, runners: GitHubRunners) -> APIRouter:
    router = worker_router("/attempts/{attempt}/github-runner", body_limit=32 << 20)
    its_own = Depends(auth.attempt)

    @router.put("")
    async def take_state(request: Request, own: Annotated[Attempt, its_own]) -> Response:
        return reply(await auth.call(runners.take_state, own, await message(request, RunnerState)))

    @router.put("/job")
    async def enter_job(request: Request, own: Annotated[Attempt, its_own]) -> Response:
        await auth.call(runners.enter_job, own, await message(request, GitHubJob))
        return reply(None)

    return router
