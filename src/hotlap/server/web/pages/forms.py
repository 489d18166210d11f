"""The forms that start, stop and approve runs."""

from fastapi import APIRouter, Depends, Request, Response

from hotlap.common.errors import HotlapError
from hotlap.server.web.access import AdminName, Fields, admin
from hotlap.server.web.dependencies import AppState, Number, RunId, ThisApp
from hotlap.server.web.rendering import go_to, page
from hotlap.server.web.views.dispatching import dispatchable

router = APIRouter(dependencies=[Depends(admin)], include_in_schema=False)
_INPUT = "input:"


@router.post("/runs/{run}/cancel")
async def cancel(app: ThisApp, by: AdminName, run: RunId, _: Fields) -> Response:
    await app.service.call(app.service.cancel, run, by)
    return go_to(f"/runs/{run}")


@router.post("/runs/{run}/rerun")
async def rerun(app: ThisApp, by: AdminName, run: RunId, fields: Fields) -> Response:
    again = await app.service.call(app.service.runs.rerun, run, by, failed="failed" in fields)
    return go_to(f"/runs/{again}")


@router.post("/runs/{run}/decide")
async def decide_on_run(app: ThisApp, by: AdminName, run: RunId, fields: Fields) -> Response:
    await app.service.call(app.service.runs.decide, run, None, by, approved="approve" in fields)
    return go_to(f"/runs/{run}")


@router.post("/runs/{run}/jobs/{job}/decide")
async def decide_on_job(
    app: ThisApp, by: AdminName, run: RunId, job: Number, fields: Fields
) -> Response:
    await app.service.call(app.service.runs.decide, run, job, by, approved="approve" in fields)
    return go_to(f"/runs/{run}")


@router.get("/dispatch")
async def show_dispatch_form(request: Request, app: ThisApp, repository: str = "") -> Response:
    return await _dispatch_page(request, app, repository or "".join(app.repositories[:1]), {})


@router.post("/dispatch")
async def dispatch(request: Request, app: ThisApp, by: AdminName, fields: Fields) -> Response:
    repository, workflow, ref = (fields.get(name, "") for name in ("repository", "workflow", "ref"))
    inputs = {
        name.removeprefix(_INPUT): value
        for name, value in fields.items()
        if name.startswith(_INPUT)
    }
    try:
        run = await app.service.dispatch(repository, workflow, ref.strip(), inputs, by)
    except HotlapError as error:
        return await _dispatch_page(request, app, repository, fields, str(error))
    return go_to(f"/runs/{run}")


async def _dispatch_page(
    request: Request, app: AppState, repository: str, sent: dict[str, str], problem: str = ""
) -> Response:
    """What was typed comes back with a mistake."""
    try:
        workflows = await dispatchable(app.service, repository) if repository else []
    except HotlapError as error:
        workflows, problem = [], str(error)
    return page(
        request,
        "dispatch",
        status=400 if problem else 200,
        repositories=app.repositories,
        repository=repository,
        workflows=workflows,
        sent=sent,
        problem=problem,
    )
