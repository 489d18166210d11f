"""Starts a worker, and stops it in good order."""

import asyncio
import contextlib
import ipaddress
import logging
import os
import re
import signal
from collections.abc import Callable, Sequence
from functools import partial
from urllib.parse import urlsplit

from msgspec import structs

import hotlap
from hotlap.common.errors import HotlapError
from hotlap.config import Runner
from hotlap.fleet.protocol import SESSION_HEADER, JoinReply, JoinRequest
from hotlap.fleet.temporal import TemporalConnection
from hotlap.fleet.worker.assignment import MirrorUpdater, WorkerParts
from hotlap.fleet.worker.link import ServerConnection, ServerLink
from hotlap.fleet.worker.loop import WorkerLoop
from hotlap.server.machine import open_shared_executor
from hotlap.server.settings import ServerSettings
from hotlap.store.processes import hold_process_lock
from hotlap.worker.attempts import AttemptRunner
from hotlap.worker.state import open_state, tidy

_log = logging.getLogger(__name__)
_TIDY_SECONDS = 600
_BATCH_SECONDS = 0.1  # A job that prints line by line makes ten calls a second, not thousands.


def work(
    settings: ServerSettings,
    url: str,
    name: str,
    labels: Sequence[str],
    tell: Callable[[str], None],
) -> None:
    token = os.environ.pop("HOTLAP_TOKEN", "").strip()  # No child process may inherit it.
    url = url.rstrip("/")
    _check(url, token)
    settings = _labelled(settings, labels)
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
        worker = WorkerParts(name, ServerConnection(url, token), runner, mirrors, tell)
        tidy_up = partial(tidy, database, settings.machine.max_state_size, spare=(0,))
        with contextlib.suppress(asyncio.CancelledError):
            asyncio.run(_run(worker, own_connection, tidy_up))


async def _run(
    worker: WorkerParts, connection: TemporalConnection | None, tidy_up: Callable[[], object]
) -> None:
    task, server = asyncio.current_task(), worker.server
    assert task
    _on_signal(task.cancel)
    async with server.http:
        request = JoinRequest(worker.name, hotlap.__version__)
        joined: JoinReply = await ServerLink(server).call("POST", "/join", request, JoinReply)
        server.http.headers[SESSION_HEADER] = joined.session
        loop = WorkerLoop(worker, joined, connection or TemporalConnection(joined.temporal))
        _on_signal(loop.drain)
        worker.tell(f"{worker.name} is working for {server.url}")
        tidying = asyncio.create_task(_keep_tidy(loop, tidy_up))
        try:
            await loop.serve()
        finally:
            tidying.cancel()


def _on_signal(action: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, action)


async def _keep_tidy(loop: WorkerLoop, tidy_up: Callable[[], object]) -> None:
    """On the event loop, so that no job starts while its download caches are being dropped."""
    while True:
        await asyncio.sleep(_TIDY_SECONDS)
        while not loop.is_idle:
            await asyncio.sleep(1)
        try:
            tidy_up()
        except (OSError, HotlapError) as error:
            _log.warning("cannot tidy the state folder: %s", error)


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
