"""The page for secrets and tokens."""

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from hotlap.server.web.access import Fields, admin
from hotlap.server.web.dependencies import AppState, ThisApp
from hotlap.server.web.rendering import go_to, page
from hotlap.store.access import ROLES, create_token, list_tokens, revoke_token

router = APIRouter(prefix="/settings", dependencies=[Depends(admin)], include_in_schema=False)


@router.get("")
def show_settings(request: Request, app: ThisApp) -> Response:
    return _settings_page(request, app)


@router.post("/secrets")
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


@router.post("/tokens")
def change_token(request: Request, app: ThisApp, fields: Fields) -> Response:
    name, role = fields.get("name", "").strip(), fields.get("role")
    if "revoke" in fields:
        revoke_token(app.database, name)
        return go_to("/settings")
    if role not in ROLES:
        raise HTTPException(422, f"choose one of the roles {', '.join(ROLES)}")
    return _settings_page(request, app, create_token(app.database, name, role))


def _settings_page(request: Request, app: AppState, new_token: str = "") -> Response:
    return page(
        request,
        "settings",
        secrets={name: app.service.vault.names(name) for name in app.repositories},
        tokens=list_tokens(app.database),
        roles=ROLES,
        new_token=new_token,
    )
