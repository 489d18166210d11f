"""Puts the routes together, behind the access checks."""

from collections.abc import Sequence

from fastapi import APIRouter, FastAPI

import hotlap
from hotlap.server.service import Service
from hotlap.server.web.api import control, credentials, operations, results, runs
from hotlap.server.web.api.openapi import openapi_routes
from hotlap.server.web.dependencies import AppState
from hotlap.server.web.metrics import monitoring
from hotlap.server.web.middleware import AccessMiddleware
from hotlap.server.web.pages import credentials as credential_pages
from hotlap.server.web.pages import forms, github_app, overviews, run, tests
from hotlap.server.web.rendering import ERRORS, error_response
from hotlap.store.access import ensure_admin

_API = (runs, control, operations, results, credentials)
_PAGES = (overviews, tests, run, forms, credential_pages, github_app)


def make_app(service: Service, routers: Sequence[APIRouter], first_token: str | None) -> FastAPI:
    """`app.state.made_token` is an admin token to show once, if one had to be made."""
    app = FastAPI(title="Hotlap", version=hotlap.__version__, openapi_url=None)
    state = app.state.shared = AppState(service)
    app.state.made_token = ensure_admin(service.database, first_token)
    described = [*(module.router for module in _API), monitoring(state), *routers]
    everything = [*described, openapi_routes(described), *(module.router for module in _PAGES)]
    for router in everything:
        app.include_router(router)
    for kind in ERRORS:
        app.add_exception_handler(kind, error_response)
    app.add_middleware(AccessMiddleware, state, everything)
    return app
