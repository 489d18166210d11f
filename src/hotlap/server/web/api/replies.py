"""Lets routes answer with msgspec's structs, and describes those in OpenAPI."""

import json
import re
from typing import Any

import msgspec
from fastapi import APIRouter, Depends, Response
from fastapi.params import Depends as Dependency

from hotlap.server.web.access import admin, reader

READ: list[Dependency] = [Depends(reader)]
ADMIN: list[Dependency] = [Depends(admin)]
SCHEMAS: dict[str, Any] = {}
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
    SCHEMAS.update(named)
    return {status: {"content": {"application/json": {"schema": schema}}}}
