"""Signing in and out, the page for secrets and tokens, and the files that pages need first."""

import re

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import FileResponse

from hotlap.server.web.access import Fields, admin, public, reader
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
    token = access.find_token(app.database, fields.get("token", "").strip())
    if token:
        app.token_uses.record(app.database, token)
    wanted = fields.get("next", "")
    if token is None or token.role == "worker":
        problem = "That is a worker's token." if token else "That token is wrong, or was revoked."
        return page(request, "sign_in", status=401, next=wanted, problem=problem)
    is_own_page = re.fullmatch(r"/(?![/\\])[^\x00-\x1f]*", wanted)
    response = go_to(wanted if is_own_page else "/")
    is_secure = request.headers.get("origin", str(request.url)).startswith("https:")
    session = access.open_session(app.database, token)
    response.set_cookie(COOKIE, session, access.SESSION_SECONDS, secure=is_secure, httponly=True)
    return response


@router.post("/sign-out", dependencies=[Depends(reader)])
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
async def change_secret(app: ThisApp, fields: Fields) -> Response:
    repository = app.repository_named(fields.get("repository", ""))
    name, environment = (fields.get(key, "").strip() for key in ("name", "environment"))
    if "delete" in fields:
        await app.service.call(app.service.vault.delete, repository, name, environment)
    else:
        # Browsers send every line break as CRLF, which would spoil a private key.
        value = fields.get("value", "").replace("\r\n", "\n")
        await app.service.call(app.service.vault.put, repository, name, value, environment)
    return go_to("/settings")


@router.post("/settings/tokens", dependencies=_ADMIN)
def change_token(request: Request, app: ThisApp, fields: Fields) -> Response:
    name, role = fields.get("name", "").strip(), fields.get("role")
    if "revoke" in fields:
        access.revoke_token(app.database, name)
        return go_to("/settings")
    if role not in access.ROLES:
        raise HTTPException(422, f"choose one of the roles {', '.join(access.ROLES)}")
    return _settings_page(request, app, access.create_token(app.database, name, role))


def _settings_page(request: Request, app: AppState, new_token: str = "") -> Response:
    return page(
        request,
        "settings",
        secrets={name: app.service.vault.names(name) for name in app.repositories},
        on_github=[one.name for one in app.service.settings.repositories if one.forge == "github"],
        tokens=access.list_tokens(app.database),
        roles=access.ROLES,
        new_token=new_token,
    )
