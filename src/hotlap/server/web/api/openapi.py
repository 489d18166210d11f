"""The API's OpenAPI document, and a page that shows it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from hotlap.server.web.access import policy_of
from hotlap.server.web.api.replies import READ, SCHEMAS, reply
from hotlap.server.web.rendering import page


def openapi_routes(routers: Sequence[APIRouter]) -> APIRouter:
    router = APIRouter(dependencies=READ, include_in_schema=False)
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
    components["schemas"] = components.get("schemas", {}) | SCHEMAS
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for route in routes:
        role = policy_of(route).role
        for method, operation in document["paths"].get(route.path_format, {}).items():
            if method.upper() in (route.methods or ()):
                operation["security"] = [{"token": [role]}] if role else []
    return document
