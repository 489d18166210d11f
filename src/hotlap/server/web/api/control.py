"""Starts, stops and approves runs."""

from typing import Annotated

from fastapi import HTTPException, Response
from msgspec import Struct
from pydantic import BaseModel, Field

from hotlap.server.web.access import AdminName, Visible
from hotlap.server.web.api.openapi import READ, api_router, reply, returning
from hotlap.server.web.dependencies import LARGEST, RunId, ThisApp
from hotlap.server.web.views.dispatching import Dispatchable, dispatchable
from hotlap.store.search import is_among

router = api_router("Control")


class NewRun(Struct, frozen=True):
    id: int


class Dispatch(BaseModel, extra="forbid", str_max_length=65_535):
    repository: str
    workflow: str
    ref: str = ""
    inputs: dict[str, str | bool | int | float] = {}


class Rerun(BaseModel, extra="forbid"):
    failed: bool = False
    cold: bool = False


class Decision(BaseModel, extra="forbid"):
    job: Annotated[int, Field(ge=0, le=LARGEST)] | None = None


@router.get("/workflows", dependencies=READ, responses=returning(list[Dispatchable]))
async def list_workflows(app: ThisApp, only: Visible, repository: str, ref: str = "") -> Response:
    """Those that can be dispatched, with their inputs; without a `ref`, on the default branch."""
    if not is_among(repository, only):
        raise HTTPException(403, f"this token may only read {', '.join(only)}")
    workflows, _ = await dispatchable(app.service, repository, ref)
    return reply(workflows)


@router.post("/dispatches", status_code=201, responses=returning(NewRun, 201))
async def dispatch(app: ThisApp, by: AdminName, body: Dispatch) -> Response:
    """`workflow` is a file's name. Without a `ref` it runs on the default branch."""
    run = await app.service.dispatch(body.repository, body.workflow, body.ref, body.inputs, by)
    return reply(NewRun(run), 201)


@router.post("/runs/{run}/rerun", status_code=201, responses=returning(NewRun, 201))
async def rerun(app: ThisApp, by: AdminName, run: RunId, body: Rerun | None = None) -> Response:
    """With `failed`, the jobs that succeeded are kept. With `cold`, no job starts from layers."""
    failed, cold = (body.failed, body.cold) if body else (False, False)
    again = await app.service.call(app.service.runs.rerun, run, by, failed=failed, cold=cold)
    return reply(NewRun(again), 201)


@router.post("/runs/{run}/cancel", status_code=204)
async def cancel(app: ThisApp, by: AdminName, run: RunId) -> None:
    """A second request kills the run."""
    await app.service.call(app.service.cancel, run, by)


@router.post("/runs/{run}/approve", status_code=204)
async def approve(app: ThisApp, by: AdminName, run: RunId, body: Decision | None = None) -> None:
    """A fork's run, or with `job` a job that has a protected environment."""
    job = body.job if body else None
    await app.service.call(app.service.runs.decide, run, job, by, approved=True)


@router.post("/runs/{run}/reject", status_code=204)
async def reject(app: ThisApp, by: AdminName, run: RunId, body: Decision | None = None) -> None:
    job = body.job if body else None
    await app.service.call(app.service.runs.decide, run, job, by, approved=False)
