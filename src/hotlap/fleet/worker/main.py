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
from hotlap.fleet.worker.assignment import Workplace
from hotlap.fleet.worker.link import ServerConnection
from hotlap.fleet.worker.loop import WorkerLoop
from hotlap.fleet.worker.membership import join
from hotlap.fleet.worker.mirrors import MirrorUpdater
from hotlap.server.settings import ServerSettings
from hotlap.store.processes import hold_process_lock
from hotlap.worker.executor import open_station
from hotlap.worker.state import open_state, tidy

_log = logging.getLogger(__name__)
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_TIDY_SECONDS = 600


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
        hold_process_lock(database) as presence,
        open_station(settings, presence.folder) as station,
    ):
        for warning in (*station.warnings, *_exposures(url)):
            tell(f"Warning: {warning}")
        sources = MirrorUpdater(settings.home, presence.folder)
        place = Workplace(name, station, sources, presence.folder, tell)

        def tidy_up() -> None:
            tidy(database, settings.machine.max_state_size, spare=(0,))

        with contextlib.suppress(asyncio.CancelledError):
            asyncio.run(_run(place, ServerConnection(url, token), own_connection, tidy_up))


async def _run(
    place: Workplace,
    server: ServerConnection,
    connection: TemporalConnection | None,
    tidy_up: Callable[[], None],
) -> None:
    task = asyncio.current_task()
    assert task
    _on_signal(task.cancel)
    async with server.http:
        membership = await join(server, place.name)
        connection = connection or TemporalConnection(membership.welcome.temporal)
        shift = WorkerLoop(place, server, membership, connection)
        _on_signal(shift.wind_down)
        place.tell(f"{place.name} is working for {server.url}")
        tidying = asyncio.create_task(_keep_tidy(shift, tidy_up))
        try:
            await shift.serve()
        finally:
            tidying.cancel()


def _on_signal(action: Callable[[], object]) -> None:
    for number in _SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, action)


async def _keep_tidy(shift: WorkerLoop, tidy_up: Callable[[], None]) -> None:
    """On the event loop, so that no job starts while its download caches are being dropped."""
    while True:
        await asyncio.sleep(_TIDY_SECONDS)
        while not shift.is_idle:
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
