"""Administers secrets and tokens. Neither can be read back."""

from typing import Annotated

from fastapi import Response
from msgspec import Struct
from pydantic import BaseModel, Field

from hotlap.server.web.api.openapi import ADMIN, api_router, reply, returning
from hotlap.server.web.dependencies import ThisApp
from hotlap.store import access
from hotlap.store.server.secrets import SecretName

router = api_router("Credentials")


class Secret(BaseModel, extra="forbid", str_max_length=65_535):
    value: str


class TokenRequest(BaseModel, extra="forbid", str_max_length=64):
    name: str
    role: access.Role = "read"
    repositories: list[Annotated[str, Field(max_length=200)]] = []


class NewToken(Struct, frozen=True):
    name: str
    role: access.Role
    token: str


@router.get("/secrets", dependencies=ADMIN, responses=returning(list[SecretName]))
def list_secrets(app: ThisApp, repository: str) -> Response:
    return reply(app.service.vault.names(app.repository_named(repository)))


@router.put("/secrets/{name}", dependencies=ADMIN, status_code=204)
async def set_secret(
    app: ThisApp, name: str, body: Secret, repository: str, environment: str = ""
) -> None:
    repository = app.repository_named(repository)
    await app.service.call(app.service.vault.put, repository, name, body.value, environment)


@router.delete("/secrets/{name}", dependencies=ADMIN, status_code=204)
async def delete_secret(app: ThisApp, name: str, repository: str, environment: str = "") -> None:
    repository = app.repository_named(repository)
    await app.service.call(app.service.vault.delete, repository, name, environment)


@router.get("/tokens", dependencies=ADMIN, responses=returning(list[access.AccessToken]))
def list_tokens(app: ThisApp) -> Response:
    return reply(access.list_tokens(app.database))


@router.post("/tokens", dependencies=ADMIN, status_code=201, responses=returning(NewToken, 201))
def create_token(app: ThisApp, body: TokenRequest) -> Response:
    """The answer is the only place where the token is ever shown."""
    secret = access.create_token(app.database, body.name, body.role, body.repositories)
    return reply(NewToken(body.name, body.role, secret), 201)


@router.delete("/tokens/{name}", dependencies=ADMIN, status_code=204)
def revoke_token(app: ThisApp, name: str) -> None:
    access.revoke_token(app.database, name)
