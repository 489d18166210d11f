"""Lets routes answer with msgspec's structs, and describes the API in OpenAPI and on a page."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.params import Depends as Dependency
from fastapi.routing import APIRoute

from hotlap.server.web.access import admin, policy_of, reader, visible
from hotlap.server.web.rendering import page

READ: list[Dependency] = [Depends(reader)]
ADMIN: list[Dependency] = [Depends(admin)]
_SCHEMAS: dict[str, Any] = {}
_REFERENCE = "#/components/schemas/{name}"
# Generated clients depend on a schema's name, so it stays when its class has another.
_SCHEMA_NAMES = {
    "AccessToken": "Token",
    "DispatchInput": "Question",
    "ErrorReply": "Refusal",
    "TrendStep": "Shift",
}


class ErrorReply(msgspec.Struct, frozen=True):
    detail: str


def api_router(tag: str) -> APIRouter:
    return APIRouter(prefix="/api/v1", tags=[tag], responses=returning(ErrorReply, "4XX"))


def reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def returning(kind: object, status: int | str = 200) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`."""
    text = json.dumps(msgspec.json.schema_components([kind], ref_template=_REFERENCE))
    renamed = re.sub(r'(?<=["/])\w+(?=")', lambda name: _SCHEMA_NAMES.get(name[0], name[0]), text)
    (schema,), named = json.loads(renamed)
    _SCHEMAS.update(named)
    return {status: {"content": {"application/json": {"schema": schema}}}}


def openapi_routes(routers: Sequence[APIRouter]) -> APIRouter:
    router = APIRouter(dependencies=[*READ, Depends(visible)], include_in_schema=False)
    routes = [route for one in routers for route in one.routes if isinstance(route, APIRoute)]

    @cache
    def document(app: Any) -> dict[str, Any]:
        return _completed(app.openapi(), routes)

    @router.get("/openapi.json")
    @router.get("/api/v1/openapi.json")
    def openapi(request: Request) -> Response:
        return reply(document(request.app))

    @router.get("/api")
    def reference(request: Request) -> Response:
        groups = defaultdict(list)
        for path, methods in document(request.app)["paths"].items():
            for method, operation in methods.items():
                groups[operation.get("tags", ["Other"])[0]].append((method, path, operation))
        return page(request, "api", groups=groups)

    return router


def _completed(document: dict[str, Any], routes: list[APIRoute]) -> dict[str, Any]:
    """FastAPI knows neither the structs nor the access checks."""
    components = document.setdefault("components", {})
    components["schemas"] = components.get("schemas", {}) | _SCHEMAS
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for route in routes:
        role = policy_of(route).role
        for method, operation in document["paths"].get(route.path_format, {}).items():
            if method.upper() in (route.methods or ()):
                operation["security"] = [{"token": [role]}] if role else []
    return document
