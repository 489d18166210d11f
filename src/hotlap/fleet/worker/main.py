"""Starts a worker, and stops it in good order."""

import asyncio
import contextlib
import ipaddress
import logging
import os
import re
import signal
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.config import Runner
from hotlap.fleet.temporal import TemporalConnection
from hotlap.fleet.worker.assignment import WorkerParts
from hotlap.fleet.worker.link import ServerConnection
from hotlap.fleet.worker.loop import WorkerLoop
from hotlap.fleet.worker.membership import join
from hotlap.fleet.worker.mirrors import MirrorUpdater
from hotlap.server.machine import open_shared_executor
from hotlap.server.settings import ServerSettings
from hotlap.store.processes import hold_process_lock
from hotlap.worker.attempts import AttemptRunner
from hotlap.worker.state import open_state, tidy

_log = logging.getLogger(__name__)
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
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
        for warning in _exposures(url):
            tell(f"Warning: {warning}")
        runner = AttemptRunner(executor, process.folder, _BATCH_SECONDS)
        worker = WorkerParts(name, runner, MirrorUpdater(settings.home, process.folder), tell)

        def tidy_up() -> None:
            tidy(database, settings.machine.max_state_size, spare=(0,))

        with contextlib.suppress(asyncio.CancelledError):
            asyncio.run(_run(worker, ServerConnection(url, token), own_connection, tidy_up))


async def _run(
    worker: WorkerParts,
    server: ServerConnection,
    connection: TemporalConnection | None,
    tidy_up: Callable[[], None],
) -> None:
    task = asyncio.current_task()
    assert task
    _on_signal(task.cancel)
    async with server.http:
        membership = await join(server, worker.name)
        connection = connection or TemporalConnection(membership.joined.temporal)
        loop = WorkerLoop(worker, server, membership, connection)
        _on_signal(loop.drain)
        worker.tell(f"{worker.name} is working for {server.url}")
        tidying = asyncio.create_task(_keep_tidy(loop, tidy_up))
        try:
            await loop.serve()
        finally:
            tidying.cancel()


def _on_signal(action: Callable[[], object]) -> None:
    for number in _SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, action)


async def _keep_tidy(loop: WorkerLoop, tidy_up: Callable[[], None]) -> None:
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


def _exposures(url: str) -> list[str]:
    parts = urlsplit(url)
    try:
        is_local = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_local = parts.hostname == "localhost"
    if is_local or parts.scheme == "https":
        return []
    return ["the token and the jobs' secrets cross the network in the clear; use https://"]
