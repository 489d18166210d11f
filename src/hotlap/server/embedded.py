"""Drives the server's runs in its own process, and runs their jobs on its own machine."""

import asyncio
import contextlib
import itertools
import logging
import socket

from msgspec import structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.engine.messages import JobEnded
from hotlap.server.driver import Engines
from hotlap.server.service import Service
from hotlap.store.server.attempts import KILL, Attempt
from hotlap.worker.executor import Station, Stop

_log = logging.getLogger(__name__)
_OFFER_SECONDS = 1


class EmbeddedBackend:
    def __init__(self, service: Service, station: Station) -> None:
        self._service = service
        self._station = station
        self._engines = Engines(service.journal, service.runs)
        self._behind: dict[int, None] = {}
        self._stirred = asyncio.Event()
        self._stops: dict[int, Stop] = {}
        self._tasks = asyncio.TaskGroup()

    def wake(self, run: int) -> None:
        self._behind[run] = None
        self._stirred.set()

    def start(self, attempt: Attempt) -> None:
        self._stops[attempt.id] = Stop()
        self._tasks.create_task(self._carry_out(attempt))

    def stop(self, attempt: Attempt) -> None:
        if stop := self._stops.get(attempt.id):
            stop(kill=attempt.stop == KILL)

    async def serve(self) -> None:
        for attempt in self._service.attempts.all_live():
            self._service.attempts.lose(attempt.id, "the server was stopped")
        async with self._tasks:
            self._tasks.create_task(self._keep_offering())
            while True:
                await self._stirred.wait()
                self._stirred.clear()
                for run in list(self._behind):
                    del self._behind[run]
                    self._engines.advance(run)
                    await asyncio.sleep(0)

    async def _keep_offering(self) -> None:
        while True:
            offer = await self._station.offer(socket.gethostname())
            self._service.scheduler.offer(structs.replace(offer, is_alone=True))
            await asyncio.sleep(_OFFER_SECONDS)

    async def _carry_out(self, attempt: Attempt) -> None:
        service, batches = self._service, itertools.count(1)

        def emit(event: events.RunEvent) -> None:
            service.attempts.record(attempt.id, next(batches), [event])

        try:
            order, storage = service.orders.order(attempt), service.orders.storage(attempt)
            if note := service.scheduler.offers[attempt.worker].fit(order.spec.runs_on).note:
                emit(events.Noted(attempt.run, attempt.job, note))
            ended = await self._station.carry_out(order, emit, storage, self._stops[attempt.id])
        except HotlapError as error:
            ended = JobEnded(attempt.job, "failure", reason=str(error))
        except Exception:
            _log.exception("job %d of run %d cannot go on", attempt.job, attempt.run)
            ended = JobEnded(attempt.job, "failure", reason="it met a bug in Hotlap")
        finally:
            del self._stops[attempt.id]
        with contextlib.suppress(HotlapError):
            service.attempts.finish(attempt.id, ended)
