"""Signing in and out, and the files that the sign-in page needs."""

import re

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import FileResponse

from hotlap.server.web.access import Fields, public, reader
from hotlap.server.web.dependencies import ThisApp
from hotlap.server.web.middleware import COOKIE
from hotlap.server.web.rendering import STATIC, go_to, page
from hotlap.store.access import SESSION_SECONDS, close_session, find_token, open_session

router = APIRouter(include_in_schema=False)


@router.get("/sign-in", dependencies=[Depends(public)])
def ask_for_token(request: Request, next: str = "/") -> Response:
    return page(request, "sign_in", next=next, problem="")


@router.post("/sign-in", dependencies=[Depends(public)])
def sign_in(request: Request, app: ThisApp, fields: Fields) -> Response:
    token = find_token(app.database, fields.get("token", "").strip())
    if token:
        app.token_uses.record(app.database, token)
    wanted = fields.get("next", "")
    if token is None or token.role == "worker":
        problem = "That is a worker's token." if token else "That token is wrong, or was revoked."
        return page(request, "sign_in", status=401, next=wanted, problem=problem)
    is_own_page = re.fullmatch(r"/(?![/\\])[^\x00-\x1f]*", wanted)
    response = go_to(wanted if is_own_page else "/")
    is_secure = request.headers.get("origin", str(request.url)).startswith("https:")
    session = open_session(app.database, token)
    response.set_cookie(COOKIE, session, SESSION_SECONDS, secure=is_secure, httponly=True)
    return response


@router.post("/sign-out", dependencies=[Depends(reader)])
def sign_out(request: Request, app: ThisApp, _: Fields) -> Response:
    close_session(app.database, request.cookies.get(COOKIE, ""))
    response = go_to("/sign-in")
    response.delete_cookie(COOKIE)
    return response


@router.get("/static/{name}", dependencies=[Depends(public)])
async def static_file(name: str) -> Response:
    if name not in STATIC:
        raise HTTPException(404)
    return FileResponse(STATIC[name], headers={"Cache-Control": "max-age=31536000, immutable"})
