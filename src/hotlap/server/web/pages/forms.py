"""The forms that start, stop and approve runs."""

from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, Depends, Request, Response

from hotlap.common.errors import HotlapError
from hotlap.server.web.access import AdminName, Fields, admin, caller_of
from hotlap.server.web.dependencies import AppState, Number, RunId, ThisApp
from hotlap.server.web.rendering import go_to, page
from hotlap.server.web.views.dispatching import dispatchable

router = APIRouter(dependencies=[Depends(admin)], include_in_schema=False)
_INPUT = "input:"


@router.post("/runs/{run}/cancel")
async def cancel(
    request: Request, app: ThisApp, by: AdminName, run: RunId, fields: Fields
) -> Response:
    change = partial(app.service.cancel, run, by, kill="kill" in fields)
    return await _change_run(request, app, run, fields, change)


@router.post("/runs/{run}/rerun")
async def rerun(
    request: Request, app: ThisApp, by: AdminName, run: RunId, fields: Fields
) -> Response:
    change = partial(app.service.runs.rerun, run, by, failed="failed" in fields)
    return await _change_run(request, app, run, fields, change)


@router.post("/runs/{run}/decide")
async def decide_on_run(
    request: Request, app: ThisApp, by: AdminName, run: RunId, fields: Fields
) -> Response:
    change = partial(app.service.runs.decide, run, None, by, approved="approve" in fields)
    return await _change_run(request, app, run, fields, change)


@router.post("/runs/{run}/jobs/{job}/decide")
async def decide_on_job(
    request: Request, app: ThisApp, by: AdminName, run: RunId, job: Number, fields: Fields
) -> Response:
    change = partial(app.service.runs.decide, run, job, by, approved="approve" in fields)
    return await _change_run(request, app, run, fields, change)


@router.get("/dispatch")
async def show_dispatch_form(
    request: Request, app: ThisApp, repository: str = "", ref: str = ""
) -> Response:
    repository = repository or "".join(app.repositories[:1])
    return await _dispatch_page(request, app, {"repository": repository, "ref": ref})


@router.post("/dispatch")
async def dispatch(request: Request, app: ThisApp, by: AdminName, fields: Fields) -> Response:
    repository, workflow, ref = (fields.get(name, "") for name in ("repository", "workflow", "ref"))
    inputs = {
        name.removeprefix(_INPUT): value
        for name, value in fields.items()
        if name.startswith(_INPUT)
    }

    async def start() -> Response:
        try:
            run = await app.service.dispatch(repository, workflow, ref.strip(), inputs, by)
        except HotlapError as error:
            return await _dispatch_page(request, app, fields, str(error))
        return go_to(f"/runs/{run}")

    return await app.sent_forms.once(request, fields, start)


async def _change_run(
    request: Request,
    app: AppState,
    run: int,
    fields: dict[str, str],
    change: Callable[[], int | None],
) -> Response:
    """Leads to the run that the change made, or back to the form's, with what went wrong."""

    async def make() -> Response:
        return go_to(f"/runs/{await app.service.call(change) or run}")

    try:
        return await app.sent_forms.once(request, fields, make)
    except HotlapError as error:
        if not (caller := caller_of(request)) or not caller.session:
            raise
        app.problems[caller.session] = str(error)
        return go_to(f"/runs/{run}")


async def _dispatch_page(
    request: Request, app: AppState, sent: dict[str, str], problem: str = ""
) -> Response:
    """What was typed comes back with a mistake."""
    repository, ref = sent.get("repository", ""), sent.get("ref", "").strip()
    try:
        workflows, invalid = (
            await dispatchable(app.service, repository, ref) if repository else ([], [])
        )
    except HotlapError as error:
        workflows, invalid, problem = [], [], str(error)
    return page(
        request,
        "dispatch",
        status=400 if problem else 200,
        repositories=app.repositories,
        repository=repository,
        ref=ref,
        workflows=workflows,
        invalid=invalid,
        sent=sent,
        problem=problem,
    )
