"""Turns an error into JSON for a program, or a page for a browser."""

from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from hotlap.common.errors import HotlapError
from hotlap.server.web.rendering import go_to, page

ERRORS = (HTTPException, RequestValidationError, HotlapError)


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
    return HTTPException(400, str(error).encode(errors="replace").decode())
