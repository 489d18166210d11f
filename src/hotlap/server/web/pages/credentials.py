"""Signing in and out, the page for secrets and tokens, and the files that pages need first."""

import asyncio
import re
from collections.abc import Callable

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import FileResponse

from hotlap.common.errors import HotlapError
from hotlap.server.web.access import Fields, admin, public, reader, visible
from hotlap.server.web.dependencies import AppState, ThisApp
from hotlap.server.web.middleware import COOKIE
from hotlap.server.web.rendering import STATIC, go_to, page
from hotlap.store import access

router = APIRouter(include_in_schema=False)
_ADMIN = [Depends(admin)]


@router.get("/sign-in", dependencies=[Depends(public)])
def ask_for_token(request: Request, next: str = "/") -> Response:
    return page(request, "sign_in", next=next, problem="")


@router.post("/sign-in", dependencies=[Depends(public)])
def sign_in(request: Request, app: ThisApp, fields: Fields) -> Response:
    wanted = fields.get("next", "")
    try:
        token = app.find_token(request, fields.get("token", ""))
    except HTTPException as error:
        return page(request, "sign_in", status=error.status_code, next=wanted, problem=error.detail)
    if token:
        app.token_uses.record(app.database, token)
    if token is None or token.role == "worker":
        problem = "That is a worker's token." if token else "That token is wrong, or was revoked."
        return page(request, "sign_in", status=401, next=wanted, problem=problem)
    is_own_page = re.fullmatch(r"/(?![/\\])[^\x00-\x1f]*", wanted)
    response = go_to(wanted if is_own_page else "/")
    is_secure = request.headers.get("origin", str(request.url)).startswith("https:")
    session = access.open_session(app.database, token)
    response.set_cookie(COOKIE, session, access.SESSION_SECONDS, secure=is_secure, httponly=True)
    return response


@router.post("/sign-out", dependencies=[Depends(reader), Depends(visible)])
def sign_out(request: Request, app: ThisApp, _: Fields) -> Response:
    access.close_session(app.database, request.cookies.get(COOKIE, ""))
    response = go_to("/sign-in")
    response.delete_cookie(COOKIE)
    return response


@router.get("/static/{name}", dependencies=[Depends(public)])
async def static_file(name: str) -> Response:
    if name not in STATIC:
        raise HTTPException(404)
    return FileResponse(STATIC[name], headers={"Cache-Control": "max-age=31536000, immutable"})


@router.get("/settings", dependencies=_ADMIN)
def show_settings(request: Request, app: ThisApp) -> Response:
    return _settings_page(request, app)


@router.post("/settings/secrets", dependencies=_ADMIN)
async def change_secret(request: Request, app: ThisApp, fields: Fields) -> Response:
    def change() -> None:
        repository = app.repository_named(fields.get("repository", ""))
        name, environment = (fields.get(key, "").strip() for key in ("name", "environment"))
        if "delete" in fields:
            app.service.vault.delete(repository, name, environment)
        else:
            # Browsers send every line break as CRLF, which would spoil a private key.
            value = fields.get("value", "").replace("\r\n", "\n")
            app.service.vault.put(repository, name, value, environment)

    return await _change_settings(request, app, fields, change)


@router.post("/settings/tokens", dependencies=_ADMIN)
async def change_token(request: Request, app: ThisApp, fields: Fields) -> Response:
    def change() -> str | None:
        name, role = fields.get("name", "").strip(), fields.get("role")
        if "revoke" in fields:
            access.revoke_token(app.database, name, fields.get("created"))
            return None
        if role not in access.ROLES:
            raise HTTPException(422, f"choose one of the roles {', '.join(access.ROLES)}")
        only = fields.get("repositories", "").replace(",", " ").split()
        return access.create_token(app.database, name, role, only)

    return await _change_settings(request, app, fields, change)


async def _change_settings(
    request: Request, app: AppState, fields: dict[str, str], change: Callable[[], str | None]
) -> Response:
    """`change` may give a new token. What was typed comes back with a mistake."""

    async def make() -> Response:
        try:
            token = await app.service.call(change)
        except HotlapError as error:
            if "once" not in fields:  # It is not from a page.
                raise
            return await asyncio.to_thread(_settings_page, request, app, "", fields, str(error))
        if token:
            return await asyncio.to_thread(_settings_page, request, app, token)
        return go_to("/settings")

    return await app.sent_forms.once(request, fields, make)


def _settings_page(
    request: Request,
    app: AppState,
    new_token: str = "",
    sent: dict[str, str] | None = None,
    problem: str = "",
) -> Response:
    return page(
        request,
        "settings",
        status=400 if problem else 200,
        sent=sent or {},
        problem=problem,
        secrets={name: app.service.vault.names(name) for name in app.repositories},
        on_github=[one.name for one in app.service.settings.repositories if one.forge == "github"],
        tokens=access.list_tokens(app.database),
        roles=access.ROLES,
        new_token=new_token,
    )
