"""Makes pages, redirects and errors' responses. Jinja escapes every value that is not Markup."""

import hashlib
import secrets
from functools import cache
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException

from hotlap.common.errors import HotlapError
from hotlap.common.formatting import size
from hotlap.server.web import wording
from hotlap.server.web.access import caller_of
from hotlap.server.web.logs.window import coloured
from hotlap.server.web.markdown import render_summary
from hotlap.store.database import DAMAGED, DatabaseError, is_damage, is_locked, is_out_of_space
from hotlap.testing.wording import describe_marks

STATIC = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
STORAGE_ERRORS = (OSError, DatabaseError)
ERRORS = (HTTPException, RequestValidationError, HotlapError, *STORAGE_ERRORS)


def page(
    request: Request, template: str, /, *, status: int = 200, **values: object
) -> HTMLResponse:
    caller = caller_of(request)
    html = _templates.get_template(f"{template}.html").render(
        values,
        request=request,
        shortage=request.app.state.shared.service.disk.shortage if caller else "",
        visitor=caller,  # "caller" is taken in Jinja.
        is_limited=bool(caller and caller.token.repositories),
        is_admin=bool(caller and caller.token.role == "admin"),
    )
    return HTMLResponse(html.encode(errors="replace"), status)


def go_to(path: str, **query: object) -> RedirectResponse:
    return RedirectResponse(address(path, **query), 303)


def address(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


def error_response(request: Request, error: Exception) -> Response:
    failure = _as_http(error)
    status = HTTPStatus(failure.status_code)
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": failure.detail}, status, failure.headers)
    if status == HTTPStatus.UNAUTHORIZED:
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        return go_to("/sign-in", next=wanted if request.method == "GET" and wanted != "/" else "")
    response = page(request, "error", status=status, heading=status.phrase, detail=failure.detail)
    response.headers.update(failure.headers or {})
    return response


def _as_http(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, RequestValidationError):
        # FastAPI's own answer quotes the input, which may be a secret.
        faults = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
        return HTTPException(422, "; ".join(faults))
    if is_out_of_space(error):
        return HTTPException(507, "the server's disk is full; try again once it has room")
    if is_locked(error):
        return HTTPException(503, "another process has locked the server's database; try again")
    if is_damage(error):
        return HTTPException(500, DAMAGED)
    if not isinstance(error, HotlapError):
        raise error
    return HTTPException(400, str(error).encode(errors="replace").decode())


@cache
def _static(name: str) -> str:
    """The address changes with the file, so browsers may keep it for ever."""
    return f"/static/{name}?v={hashlib.sha256(STATIC[name].read_bytes()).hexdigest()[:8]}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"address": address, "static": _static, "state_of": wording.state_of}
_templates.globals |= {"test_standing": describe_marks, "new_form_id": secrets.token_hex}
_templates.globals |= {"short_names": wording.short_names, "run_state": wording.run_state}
_templates.filters |= {
    "ago": wording.ago,
    "branch": wording.branch,
    "coloured": coloured,
    "counted": wording.counted,
    "duration": wording.duration,
    "elapsed": wording.elapsed,
    "figure": wording.figure,
    "markdown": render_summary,
    "size": size,
    "timestamp": wording.timestamp,
}
