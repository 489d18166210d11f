"""Starts the server, and stops it in good order."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import uvicorn
from fastapi import APIRouter
from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Interrupted, unless
from hotlap.server.embedded import EmbeddedBackend
from hotlap.server.machine import open_shared_executor
from hotlap.server.remote.routes import remote_routes
from hotlap.server.remote.shell_routes import shell_routes
from hotlap.server.service import Backend, Service
from hotlap.server.settings import ServerSettings
from hotlap.server.web.app import make_app
from hotlap.server.web.webhooks import webhook_routes
from hotlap.store.connections import ServerDatabase
from hotlap.store.processes import ProcessLock, hold_process_lock, hold_server_lock
from hotlap.worker.attempts import AttemptRunner
from hotlap.worker.state import recover
from hotlap.worker.upkeep import on_stop_signal

Tell = Callable[[str], None]
# Given the service, a scratch folder and a way to speak: a backend, and the routes that it adds.
OpenBackend = Callable[
    [Service, Path, Tell], AbstractContextManager[tuple[Backend, Sequence[APIRouter]]]
]

_CLOSING_SECONDS = 2  # An upload may take far longer, and its worker will send it again.


@contextlib.contextmanager
def open_embedded(
    service: Service, scratch: Path, tell: Tell
) -> Iterator[tuple[Backend, Sequence[APIRouter]]]:
    if service.settings.pools:
        raise HotlapError("[[pools]] start workers, which need [temporal]; add that table")
    with open_shared_executor(service.settings, scratch, tell) as executor:
        yield EmbeddedBackend(service, AttemptRunner(executor, scratch), tell), []


def run_server(
    settings: ServerSettings, host: str, port: int, open_backend: OpenBackend, tell: Tell
) -> None:
    first_token = os.environ.pop("HOTLAP_TOKEN", None)  # No child process may inherit it.
    with (
        contextlib.closing(ServerDatabase(settings.home)) as database,
        hold_process_lock(database) as process,
        hold_server_lock(settings.home, process),
        _listen(host, port) as listener,
    ):
        recover(database)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        service = Service(structs.replace(settings, url=settings.url or address), database)
        with open_backend(service, process.folder, tell) as (backend, routes):
            routers = [
                webhook_routes(service),
                remote_routes(service),
                shell_routes(service),
                *routes,
            ]
            app = make_app(service, routers, first_token)
            if app.state.made_token:
                tell(f"The first admin token, shown only now: {app.state.made_token}")
            config = uvicorn.Config(
                app,
                log_config=None,
                log_level="warning",
                lifespan="off",
                server_header=False,
                timeout_graceful_shutdown=_CLOSING_SECONDS,
            )
            if not settings.repositories:
                tell("No [[repositories]] are set, so it takes only `hotlap run --remote`.")
            for name, trouble in service.troubles().items():
                tell(f"Warning: {name}: {trouble}")
            tell(f"Hotlap is serving at {address}")
            asyncio.run(_run(service, backend, _Web(config), listener, process))


class _Web(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn would raise the signal again, before the jobs have been cleared away."""
        yield


async def _run(
    service: Service, backend: Backend, web: _Web, listener: socket.socket, process: ProcessLock
) -> None:
    def on_wakeup() -> None:
        process.clear_wakeups()
        service.cancel_requested.set()

    async def stop_when_drained() -> None:
        await signalled.wait()
        signalled.clear()
        with contextlib.suppress(Interrupted):
            await unless(signalled, backend.drain())
        web.should_exit = True

    loop, signalled = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(process.wakeup_fd, on_wakeup)
    on_stop_signal(signalled.set)
    async with asyncio.TaskGroup() as tasks:
        core = tasks.create_task(service.serve(backend))
        tasks.create_task(stop_when_drained())
        await web.serve([listener])
        core.cancel()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        fix = "check --host and --port"
        raise HotlapError(f"cannot listen on {host}:{port}: {cause}; {fix}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener
