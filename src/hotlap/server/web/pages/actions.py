"""The forms that start, stop and approve runs."""

from fastapi import APIRouter, Depends, Request, Response

from hotlap.common.errors import HotlapError
from hotlap.server.web.access import AdminName, Fields, admin
from hotlap.server.web.lookups import Number, RunId
from hotlap.server.web.rendering import go_to, page
from hotlap.server.web.site import Site, ThisSite
from hotlap.server.web.views.dispatching import dispatchable

router = APIRouter(dependencies=[Depends(admin)], include_in_schema=False)
_INPUT = "input:"


@router.post("/runs/{run}/cancel")
async def cancel(site: ThisSite, by: AdminName, run: RunId, _: Fields) -> Response:
    site.service.cancel(run, by)
    return go_to(f"/runs/{run}")


@router.post("/runs/{run}/rerun")
async def rerun(site: ThisSite, by: AdminName, run: RunId, fields: Fields) -> Response:
    return go_to(f"/runs/{site.service.runs.rerun(run, by, failed='failed' in fields)}")


@router.post("/runs/{run}/decide")
async def decide_on_run(site: ThisSite, by: AdminName, run: RunId, fields: Fields) -> Response:
    site.service.runs.decide(run, None, by, approved="approve" in fields)
    return go_to(f"/runs/{run}")


@router.post("/runs/{run}/jobs/{job}/decide")
async def decide_on_job(
    site: ThisSite, by: AdminName, run: RunId, job: Number, fields: Fields
) -> Response:
    site.service.runs.decide(run, job, by, approved="approve" in fields)
    return go_to(f"/runs/{run}")


@router.get("/dispatch")
async def offer_workflows(request: Request, site: ThisSite, repository: str = "") -> Response:
    return await _dispatch_page(request, site, repository or "".join(site.repositories[:1]), {})


@router.post("/dispatch")
async def dispatch(request: Request, site: ThisSite, by: AdminName, fields: Fields) -> Response:
    repository, workflow, ref = (fields.get(name, "") for name in ("repository", "workflow", "ref"))
    inputs = {
        name.removeprefix(_INPUT): value
        for name, value in fields.items()
        if name.startswith(_INPUT)
    }
    try:
        run = await site.service.dispatch(repository, workflow, ref.strip(), inputs, by)
    except HotlapError as error:
        return await _dispatch_page(request, site, repository, fields, str(error))
    return go_to(f"/runs/{run}")


async def _dispatch_page(
    request: Request, site: Site, repository: str, sent: dict[str, str], problem: str = ""
) -> Response:
    """What was typed comes back with a mistake."""
    try:
        workflows = await dispatchable(site.service, repository) if repository else []
    except HotlapError as error:
        workflows, problem = [], str(error)
    return page(
        request,
        "dispatch",
        status=400 if problem else 200,
        repositories=site.repositories,
        repository=repository,
        workflows=workflows,
        sent=sent,
        problem=problem,
    )
