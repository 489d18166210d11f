"""One attempt on a worker, from the server's request to its result."""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Interrupted, unless
from hotlap.engine.messages import JobEnded
from hotlap.fleet.worker.link import Dismissed, ServerConnection, ServerLink
from hotlap.fleet.worker.mirrors import MirrorUpdater
from hotlap.fleet.worker.storage import RemoteStorage
from hotlap.store.server.attempts import AttemptOver
from hotlap.worker.attempts import AttemptRunner, JobRequest, failure_from
from hotlap.worker.executor import JobControl

_log = logging.getLogger(__name__)


class WorkerParts(NamedTuple):
    name: str
    runner: AttemptRunner
    mirrors: MirrorUpdater
    tell: Callable[[str], None]


class Assignment:
    def __init__(self, attempt: int, server: ServerConnection) -> None:
        self.control = JobControl()
        self._title = f"Attempt {attempt}"
        self._has_request = self._is_ending = False
        self._link = ServerLink(
            server, f"/attempts/{attempt}", partial(self.control.stop, kill=True)
        )

    @property
    def is_running(self) -> bool:
        return not self._is_ending and not self._link.is_cut.is_set()

    def drop(self) -> None:
        """Kills the job, and reports nothing more of it."""
        self._link.cut()

    async def run(self, worker: WorkerParts) -> None:
        try:
            ended = await self._result(worker)
            self._is_ending = True
            await self._link.call("PUT", "/result", ended)
            worker.tell(f"{self._title}: {ended.conclusion}")
        except (AttemptOver, Dismissed):
            if self._has_request:
                worker.tell(f"{self._title}: dropped, since its result would no longer count")
        except HotlapError as error:
            _log.warning("%s: the server did not take its result: %s", self._title, error)

    async def _result(self, worker: WorkerParts) -> JobEnded:
        link = self._link
        try:
            request: JobRequest = await link.call("POST", "/order", None, JobRequest)
            self._title, self._has_request = f"Run {request.run}, job {request.spec.number}", True
            worker.tell(f"{self._title}: started")
            await unless(self.control.is_stopped, worker.mirrors.fetch(request, link))
            return await worker.runner.run(request, RemoteStorage(link), self._send, self.control)
        except Interrupted:
            return JobEnded(0, "cancelled")
        except (AttemptOver, Dismissed):
            raise
        except Exception as error:
            return failure_from(error, self._title)

    async def _send(self, number: int, batch: list[msgspec.Raw]) -> None:
        await self._link.call("PUT", f"/events/{number}", batch)
