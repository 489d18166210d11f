"""Takes signed webhooks from GitHub and Gitea. One is acknowledged only once it is stored."""

import asyncio
import hashlib
import hmac
import logging
from typing import Annotated, Any, Literal
from urllib.parse import parse_qs

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Path, Request
from fastapi.responses import JSONResponse

from hotlap.common.errors import HotlapError
from hotlap.server.forges import gitea
from hotlap.server.forges.rerun_buttons import is_about_own_check, rerun_checks
from hotlap.server.forges.statuses import CONTEXT_PREFIX
from hotlap.server.service import Service
from hotlap.server.vault import WEBHOOK_SECRET
from hotlap.server.web.access import BodyLimit, public
from hotlap.source.payloads import Payload, text_at
from hotlap.store.server.deliveries import Delivery
from hotlap.workflow.schema import EVENTS

_log = logging.getLogger(__name__)
_MAX_BYTES = 25 << 20  # GitHub sends no more.
_SIGNATURES = {"github": "X-Hub-Signature-256", "gitea": "X-Gitea-Signature"}
# A forge's `workflow_run` is about its own runs, and the rest are never webhooks.
_TAKEN = EVENTS.keys() - {"workflow_run", "workflow_call", "schedule", "pull_request_target"}


def webhook_routes(service: Service) -> APIRouter:
    router = APIRouter(dependencies=[Depends(public), Depends(BodyLimit(_MAX_BYTES))])

    @router.post("/webhooks/{forge}", status_code=202, tags=["webhooks"])
    async def take_webhook(
        forge: Annotated[Literal["github", "gitea"], Path()], request: Request
    ) -> JSONResponse:
        """Signed with the repository's secret HOTLAP_WEBHOOK_SECRET."""
        signature = request.headers.get(_SIGNATURES[forge], "").removeprefix("sha256=")
        if not signature:
            raise HTTPException(401, f"{_SIGNATURES[forge]} is missing; give the webhook a secret")
        body = await request.body()
        signers = await asyncio.to_thread(_signers, service, body, signature)
        if not signers:
            raise HTTPException(401, f"the signature fits no repository's {WEBHOOK_SECRET}")
        event, key = (request.headers.get(f"X-{forge}-{one}", "") for one in ("Event", "Delivery"))
        if not event or not key:
            raise HTTPException(400, f"X-{forge}-Event or X-{forge}-Delivery is missing")
        payload = _payload(body, request.headers.get("Content-Type", ""))
        if forge == "gitea":
            event, payload = gitea.as_github(event, payload)
        outcome = await service.call(_take, service, signers, event, key[:200], payload)
        return JSONResponse({"outcome": outcome}, 202 if outcome == "accepted" else 200)

    return router


def _signers(service: Service, body: bytes, signature: str) -> dict[str, str]:
    """The repositories whose secret it has. Nothing is parsed before that is known."""
    names: dict[str, list[str]] = {}
    for one in service.settings.repositories:
        try:
            names.setdefault(service.vault.get(one.name, WEBHOOK_SECRET), []).append(one.name)
        except HotlapError as error:  # It is not for a stranger's eyes, and others may have signed.
            _log.warning("%s", error)
    for secret in filter(None, names):
        expected = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        if hmac.compare_digest(expected.encode(), signature.encode()):
            return {name.lower(): name for name in names[secret]}
    return {}


def _payload(body: bytes, content_type: str) -> Payload:
    try:
        if content_type.startswith("application/x-www-form-urlencoded"):
            body = parse_qs(body.decode())["payload"][0].encode()
        return msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, KeyError, UnicodeDecodeError, RecursionError):
        raise HTTPException(400, "the payload is not a JSON object") from None


def _take(service: Service, signers: dict[str, str], event: str, key: str, payload: Payload) -> str:
    # A workflow that ran on `status` would be started by its own.
    is_echo = event == "status" and text_at(payload, "context").startswith(CONTEXT_PREFIX)
    if event in ("installation", "installation_repositories"):  # The App may now get in.
        for signer in signers.values():
            service.watchers[signer].poll_soon.set()
    if event not in _TAKEN or is_echo:
        return "ignored"
    name = text_at(payload, "repository", "full_name")
    if not (repository := signers.get(name.lower())):
        raise HTTPException(403, f'the signature is not that of "{name[:200]}"')
    if service.settings.repository(repository).poll and event in ("push", "create", "delete"):
        service.watchers[repository].poll_soon.set()  # or both would start the same runs
        return "accepted"
    is_button = is_about_own_check(service.runs, repository, event, payload)
    if is_button and text_at(payload, "action") != "rerequested":
        return "ignored"
    only = text_at(payload, "workflow") if event == "workflow_dispatch" else ""
    with service.database.durably():
        number = service.inbox.add(repository, key, Delivery(event, payload, only))
        if number and is_button:
            service.inbox.settle(number, rerun_checks(service.runs, repository, event, payload))
        elif number and not service.watchers[repository].missed.hear(event, payload):
            service.inbox.settle(number, "the server had already caught up on it")
    return "accepted" if number else "already taken"
