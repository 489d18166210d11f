"""What a route says about who may call it, as FastAPI dependencies. `middleware` enforces them.

A route that says nothing is for administrators, and takes a body of up to 1 MiB.
"""

import hashlib
import hmac
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute

from hotlap.store.access import AccessToken, Role


@dataclass(frozen=True)
class Caller:
    token: AccessToken
    session: str = ""  # only if a cookie stood for the token

    @property
    def csrf(self) -> str:
        """What a form must hold. Other sites can make a browser send the cookie, but not this."""
        return hmac.new(self.session.encode(), b"csrf", hashlib.sha256).hexdigest()


def caller_of(request: Request) -> Caller | None:
    return getattr(request.state, "caller", None)


async def public() -> None:
    """The route needs no token."""


async def reader(request: Request) -> str:
    return _name(request, "read")


async def admin(request: Request) -> str:
    return _name(request, "admin")


async def worker(request: Request) -> str:
    return _name(request, "worker")


async def visible(request: Request) -> tuple[str, ...]:
    """The only repositories that the route may tell of; none stands for all.

    A token that is limited to some can use no route that does not ask for this.
    """
    return require(caller_of(request), "read").token.repositories


@dataclass(frozen=True)
class BodyLimit:
    size: int

    async def __call__(self) -> None:
        pass


async def posted_form(request: Request) -> dict[str, str]:
    """A form's fields. Only a route that asks for them lets a browser's cookie change things."""
    async with request.form(max_files=0) as form:
        fields = {name: value for name, value in form.multi_items() if isinstance(value, str)}
    given, caller = fields.pop("csrf", ""), caller_of(request)
    if caller and caller.session and not hmac.compare_digest(given.encode(), caller.csrf.encode()):
        raise HTTPException(403, "this form is out of date or from another site; reload its page")
    return fields


AdminName = Annotated[str, Depends(admin)]
Visible = Annotated[tuple[str, ...], Depends(visible)]
Fields = Annotated[dict[str, str], Depends(posted_form)]


@dataclass(frozen=True)
class Policy:
    role: Role | None = "admin"
    body_limit: int = 1 << 20
    takes_form: bool = False
    heeds_limits: bool = False  # of a token's repositories


def policy_of(route: APIRoute) -> Policy:
    calls = list(_calls(route.dependant))
    marks: dict[Role | None, object] = {"admin": admin, "worker": worker, "read": reader}
    roles = (role for role, mark in (marks | {None: public}).items() if mark in calls)
    limits = [call.size for call in calls if isinstance(call, BodyLimit)]
    body_limit = limits[-1] if limits else Policy.body_limit
    return Policy(next(roles, Policy.role), body_limit, posted_form in calls, visible in calls)


def require(caller: Caller | None, role: Role) -> Caller:
    if caller is None:
        fix = 'send a valid token as "Authorization: Bearer TOKEN"'
        raise HTTPException(401, f"not signed in; {fix}", {"WWW-Authenticate": "Bearer"})
    if caller.token.role not in (role, "admin"):
        has = f'the token "{caller.token.name}" has the role {caller.token.role}'
        raise HTTPException(403, f"{has}; this needs the role {role}")
    return caller


def _name(request: Request, role: Role) -> str:
    return require(caller_of(request), role).token.name


def _calls(dependant: Dependant) -> Iterator[object]:
    for dependency in dependant.dependencies:
        yield dependency.call
        yield from _calls(dependency)
