"""Allows or refuses each request from its headers, before any route runs or any body is read."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from fastapi import APIRouter, HTTPException, Request
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hotlap.server.web.access import Caller, Policy, policy_of, require
from hotlap.server.web.dependencies import AppState
from hotlap.server.web.rendering import STORAGE_ERRORS, error_response
from hotlap.store.access import find_session
from hotlap.store.connections import waits_for_room

COOKIE = "hotlap_session"
_UNLISTED = Policy()  # An address that is in no router is an administrator's, whatever serves it.
CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": CONTENT_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class AccessMiddleware:
    def __init__(self, app: ASGIApp, state: AppState, routers: Sequence[APIRouter]) -> None:
        self._app, self._state = app, state
        self._policies = [
            (route, policy_of(route))
            for router in routers
            for route in router.routes
            if isinstance(route, APIRoute)
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        request, send = Request(scope), _with_headers(send)
        policy = self._policy(scope)
        waits_for_room.set(False)
        try:
            await self._check(request, policy)
        except (HTTPException, *STORAGE_ERRORS) as error:
            response = error_response(request, error)
            if request.method != "GET":
                response.headers["Connection"] = "close"  # so that its body is never read
            return await response(scope, receive, send)
        return await self._app(scope, _limited(receive, policy.body_limit), send)

    def _policy(self, scope: Scope) -> Policy:
        matches = (one for route, one in self._policies if route.matches(scope)[0] == Match.FULL)
        return next(matches, _UNLISTED)

    async def _check(self, request: Request, policy: Policy) -> None:
        length = request.headers.get("content-length", "")
        if length.isdecimal() and int(length) > policy.body_limit:
            raise _too_large(policy.body_limit)
        if policy.takes_form and _is_from_another_site(request, self._state.service.settings.url):
            raise HTTPException(403, "this form was sent from another site")
        if policy.role is None:
            return
        request.state.caller = caller = await self._state.look_up(lambda: self._caller(request))
        if policy is _UNLISTED and caller and caller.token.role != "admin":
            raise HTTPException(404)
        caller = require(caller, policy.role)
        if (only := caller.token.repositories) and not policy.heeds_limits:
            limit = f'the token "{caller.token.name}" may only read {", ".join(only)}'
            raise HTTPException(403, f"{limit}, and this tells of the whole server")
        if caller.session and request.method != "GET" and not policy.takes_form:
            raise HTTPException(403, 'a cookie is not enough; send "Authorization: Bearer TOKEN"')

    def _caller(self, request: Request) -> Caller | None:
        database = self._state.database
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            session, token = "", self._state.find_token(request, secret)
        else:
            session = request.cookies.get(COOKIE, "")
            token = find_session(database, session)
        if token is None:
            return None
        self._state.token_uses.record(database, token)
        return Caller(token, session)


def _is_from_another_site(request: Request, own_url: str) -> bool:
    """Guards the sign-in form too, which has no session to make a CSRF token from."""
    if relation := request.headers.get("sec-fetch-site"):
        return relation not in ("same-origin", "none")
    origin = request.headers.get("origin")
    own_hosts = (request.headers.get("host"), urlsplit(own_url).netloc or None)
    return origin is not None and origin.partition("://")[2] not in own_hosts


def _limited(receive: Receive, limit: int) -> Receive:
    """A chunked body declares no length, so it is counted as it comes."""
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise _too_large(limit)
        return message

    return counting


def _too_large(limit: int) -> HTTPException:
    message = f"the request is too large; this address takes up to {limit:,} bytes"
    return HTTPException(413, message, {"Connection": "close"})


def _with_headers(send: Send) -> Send:
    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in _HEADERS.items():
                headers.setdefault(name, value)
        await send(message)

    return sending
