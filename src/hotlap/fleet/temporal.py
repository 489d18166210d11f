"""Stays connected to Temporal, with a Temporal worker polling, through any outage."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, TLSConfig
from temporalio.worker import Worker

from hotlap.common.errors import HotlapError
from hotlap.common.text import read_text
from hotlap.server.settings import Temporal

_log = logging.getLogger(__name__)
CALL_TIMEOUT = timedelta(seconds=10)
_RETRY_SECONDS = 1
_PROBE_SECONDS = 10
_CLOSING_SECONDS = 2  # A Temporal worker would wait for as long as Temporal is away.
_SENDERS = 8


class TemporalConnection:
    def __init__(self, settings: Temporal) -> None:
        """Reads the files that the settings name, so that a mistake shows at once."""
        self.is_up = asyncio.Event()
        self._settings = settings
        self._credentials = _credentials(settings)
        self._client: Client | None = None
        self._trouble = ""

    async def client(self) -> Client:
        await self.is_up.wait()
        assert self._client
        return self._client

    async def serve(self, make_worker: Callable[[Client], Worker]) -> None:
        # The SDK would print each failed poll, where one line for the whole outage is enough.
        runtime = Runtime(telemetry=TelemetryConfig(logging=None))
        logging.getLogger("temporalio").setLevel(logging.ERROR)
        while True:
            try:
                self._client = await Client.connect(
                    self._settings.address,
                    namespace=self._settings.namespace,
                    runtime=runtime,
                    **self._credentials,
                )
                await self._poll(self._client, make_worker(self._client))
            except (RuntimeError, ValueError, RPCError) as error:
                self.note(error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _poll(self, client: Client, worker: Worker) -> None:
        polling = asyncio.create_task(worker.run())
        try:
            while not polling.done():
                await self._probe(client)
                for _ in range(_PROBE_SECONDS // _RETRY_SECONDS):
                    if (await asyncio.wait([polling], timeout=_RETRY_SECONDS))[0] or self._trouble:
                        break
            polling.result()
        finally:
            polling.cancel()
            await asyncio.wait([polling], timeout=_CLOSING_SECONDS)

    async def _probe(self, client: Client) -> None:
        request = DescribeNamespaceRequest(namespace=client.namespace)
        try:
            await client.workflow_service.describe_namespace(request, timeout=CALL_TIMEOUT)
        except RPCError as error:
            self.note(error)
            return
        if self._trouble:
            _log.warning("Temporal at %s answers again", self._settings.address)
        self._trouble = ""
        self.is_up.set()

    def note(self, error: Exception) -> None:
        """Says so once for each outage."""
        if not self._trouble:
            self._trouble = _cause(error)
            _log.warning(
                "cannot use Temporal at %s: %s; jobs wait until it answers (see [temporal])",
                *(self._settings.address, self._trouble),
            )
        self.is_up.clear()


def _cause(error: Exception) -> str:
    """The SDK's text is a dump of nested Rust errors, whose last words say the most."""
    quoted = re.findall(r'message: "([^"]+)"', str(error))
    return str(quoted[-1] if quoted else error).rstrip(".") or type(error).__name__


def _credentials(settings: Temporal) -> dict[str, Any]:
    if bool(settings.cert_file) != bool(settings.key_file):
        raise HotlapError("[temporal] has one of cert-file and key-file; mutual TLS needs both")
    ca, certificate, key = map(_pem, (settings.ca_file, settings.cert_file, settings.key_file))
    api_key = read_text(Path(settings.api_key_file)).strip() if settings.api_key_file else None
    if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
        raise HotlapError(f"{settings.api_key_file} is no API key; put the key alone in it")
    tls = TLSConfig(ca, settings.server_name or None, certificate, key)
    uses_tls = settings.tls or api_key or tls != TLSConfig()
    return {"tls": tls if uses_tls else False, "api_key": api_key}


def _pem(path: str) -> bytes | None:
    if not path:
        return None
    if "-----BEGIN " not in (text := read_text(Path(path))):
        raise HotlapError(f"{path} is not PEM; convert it, as with `openssl x509 -inform der`")
    return text.encode()


class Backlog:
    """What Temporal has yet to be told. It is rebuilt from the store whenever the server starts.

    Each number is sent once, however often it was added while it waited.
    """

    def __init__(
        self, connection: TemporalConnection, send: Callable[[Client, int], Awaitable[None]]
    ) -> None:
        self._connection = connection
        self._send = send
        self._waiting: set[int] = set()
        self._queue: asyncio.Queue[int] = asyncio.Queue()

    def add(self, number: int) -> None:
        if number not in self._waiting:
            self._waiting.add(number)
            self._queue.put_nowait(number)

    def discard(self, number: int) -> None:
        self._waiting.discard(number)

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_SENDERS):
                tasks.create_task(self._keep_sending())

    async def _keep_sending(self) -> None:
        while True:
            number = await self._queue.get()
            client = await self._connection.client()
            if number in self._waiting:
                self._waiting.remove(number)
                try:
                    await self._send(client, number)
                except RPCError as error:
                    self._connection.note(error)
                    self.add(number)
