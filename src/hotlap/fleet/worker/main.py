"""Starts a worker, and stops it in good order."""

import asyncio
import contextlib
import ipaddress
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import structs

import hotlap
from hotlap.common.errors import HotlapError
from hotlap.config import Runner
from hotlap.fleet.protocol import SESSION_HEADER, JoinReply, JoinRequest
from hotlap.fleet.temporal import TemporalConnection
from hotlap.fleet.worker.assignment import Lifetime, MirrorUpdater, WorkerParts
from hotlap.fleet.worker.link import ServerConnection, ServerLink
from hotlap.fleet.worker.loop import WorkerLoop
from hotlap.server.machine import open_shared_executor
from hotlap.server.settings import ServerSettings
from hotlap.store.processes import hold_process_lock
from hotlap.worker.attempts import AttemptRunner
from hotlap.worker.state import open_state
from hotlap.worker.upkeep import keep_tidy, on_stop_signal

_BATCH_SECONDS = 0.1  # A job that prints line by line makes ten calls a second, not thousands.
_JOINING_SECONDS = 60


def work(
    settings: ServerSettings,
    url: str,
    name: str,
    labels: Sequence[str],
    tell: Callable[[str], None],
    lifetime: Lifetime,
) -> None:
    token = os.environ.pop("HOTLAP_TOKEN", "").strip()  # No child process may inherit it.
    url = url.rstrip("/")
    _check(url, token)
    hidden = filter(None, os.environ.get("HOTLAP_WORKER_HIDE", "").split(os.pathsep))
    settings = structs.replace(
        _labelled(settings, labels), files=(*settings.files, *map(Path, hidden))
    )
    own_connection = TemporalConnection(settings.temporal) if settings.temporal else None
    with (
        open_state() as database,
        hold_process_lock(database) as process,
        open_shared_executor(settings, process.folder, tell) as executor,
    ):
        if _is_in_the_clear(url):
            exposure = "the token and the jobs' secrets cross the network in the clear"
            tell(f"Warning: {exposure}; use https://")
        runner = AttemptRunner(executor, process.folder, _BATCH_SECONDS)
        mirrors = MirrorUpdater(settings.home, process.folder)
        worker = WorkerParts(name, ServerConnection(url, token), runner, mirrors, tell, lifetime)
        with contextlib.suppress(asyncio.CancelledError):
            asyncio.run(_run(worker, own_connection))


async def _run(worker: WorkerParts, connection: TemporalConnection | None) -> None:
    task, server = asyncio.current_task(), worker.server
    assert task
    on_stop_signal(task.cancel)
    async with server.http:
        request = JoinRequest(worker.name, hotlap.__version__)
        idle_seconds = worker.lifetime.idle_seconds
        try:
            async with asyncio.timeout(idle_seconds and max(idle_seconds, _JOINING_SECONDS)):
                joined: JoinReply = await ServerLink(server).call(
                    "POST", "/join", request, JoinReply
                )
        except TimeoutError:
            raise HotlapError(f"{server.url} does not answer; check the server's `url`") from None
        server.http.headers[SESSION_HEADER] = joined.session
        loop = WorkerLoop(worker, joined, connection or TemporalConnection(joined.temporal))
        on_stop_signal(loop.give_up if idle_seconds else loop.drain)
        worker.tell(f"{worker.name} is working for {server.url}")
        tidying = asyncio.create_task(keep_tidy(worker.runner.executor.setup.options.settings))
        try:
            await loop.serve()
        finally:
            tidying.cancel()


def _check(url: str, token: str) -> None:
    if not _is_address(url):
        raise HotlapError("name the server with --server or HOTLAP_SERVER, as https://HOST")
    if not re.fullmatch(r"[!-~]+", token):
        fix = "make one on the server with `hotlap token create NAME --role worker`"
        raise HotlapError(f"set HOTLAP_TOKEN to a worker's token; {fix}")


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(re.fullmatch(r"https?://[!-~]+", url) and parts.hostname and parts.port != 0)
    except ValueError:
        return False


def _labelled(settings: ServerSettings, labels: Sequence[str]) -> ServerSettings:
    """The labels go to each of the machine's runners, or make its only one."""
    added = [one.strip() for label in labels for one in label.split(",") if one.strip()]
    if not added:
        return settings
    runners = tuple(
        structs.replace(one, labels=(*one.labels, *added))
        for one in settings.machine.runners or (Runner(),)
    )
    return structs.replace(settings, machine=structs.replace(settings.machine, runners=runners))


def _is_in_the_clear(url: str) -> bool:
    parts = urlsplit(url)
    try:
        is_local = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_local = parts.hostname == "localhost"
    return not is_local and parts.scheme != "https"
