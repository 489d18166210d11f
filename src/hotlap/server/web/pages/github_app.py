"""Sets up a GitHub App through GitHub's manifest flow."""

import asyncio
import hmac
import json

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from hotlap.common.errors import HotlapError
from hotlap.github.manifest import complete_registration, registration_url
from hotlap.server.forges import app_setup
from hotlap.server.settings import Repository
from hotlap.server.vault import APP_ID
from hotlap.server.web.access import Fields, admin, caller_of, require
from hotlap.server.web.dependencies import AppState, ThisApp
from hotlap.server.web.middleware import CONTENT_POLICY
from hotlap.server.web.rendering import go_to, page

router = APIRouter(include_in_schema=False, dependencies=[Depends(admin)])
_PAGE = "/settings/github-app"
_RETURN = f"{_PAGE}/created"


@router.get(_PAGE)
def offer_app(request: Request, app: ThisApp, repository: str) -> Response:
    own, service = _on_github(app, repository), app.service
    state = _state(request, own.name)
    response = page(
        request,
        "github_app",
        repository=own,
        app_id=service.vault.get(own.name, APP_ID),
        manifest=json.dumps(app_setup.manifest(own, service.settings.url, _RETURN)),
        permissions=app_setup.PERMISSIONS,
        own_url=service.settings.url,
        for_organization=registration_url(own.server_url, own.owner, state),
        for_user=registration_url(own.server_url, "", state),
        others=app_setup.others_with_app(service.runs, own),
    )
    policy = CONTENT_POLICY.replace("form-action", f"form-action {own.server_url}/")
    response.headers["Content-Security-Policy"] = policy
    return response


@router.get(_RETURN)
async def take_app(request: Request, app: ThisApp, code: str, state: str = "") -> Response:
    """Another site could send an admin here with the code of an App of its own, but no state."""
    name = state.partition(":")[2]
    if not hmac.compare_digest(state.encode(), _state(request, name).encode()):
        raise HTTPException(403, "this App was not asked for in this session; start in Settings")
    own = _on_github(app, name)
    registered = await asyncio.to_thread(complete_registration, own.api_url, code)
    await app.service.call(app_setup.keep_app, app.service.runs, own, registered)
    app.service.watchers[own.name].poll_soon.set()
    return go_to(f"{registered.url}/installations/new")


@router.post(_PAGE)
async def share_app(app: ThisApp, fields: Fields) -> Response:
    own = _on_github(app, fields.get("repository", ""))
    await app.service.call(app_setup.share_app, app.service.runs, own, fields.get("other", ""))
    app.service.watchers[own.name].poll_soon.set()
    return go_to(_PAGE, repository=own.name)


def _on_github(app: AppState, name: str) -> Repository:
    repository = app.service.settings.repository(name)
    if repository.forge != "github":
        raise HotlapError(f'{repository.name} is not on GitHub; if it is, set forge = "github"')
    return repository


def _state(request: Request, repository: str) -> str:
    session = require(caller_of(request), "admin").session
    signature = hmac.digest(session.encode(), f"app for {repository}".encode(), "sha256")
    return f"{signature.hex()}:{repository}"
