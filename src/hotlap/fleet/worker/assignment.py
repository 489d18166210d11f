"""One attempt on a worker, from its order to its result."""

import asyncio
import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Interrupted, unless
from hotlap.engine.messages import JobEnded
from hotlap.fleet.worker.link import Dismissed, ServerConnection, ServerLink
from hotlap.fleet.worker.mirrors import MirrorUpdater
from hotlap.fleet.worker.storage import RemoteStorage
from hotlap.planning.plan import JobRequest
from hotlap.store.server.attempts import AttemptOver
from hotlap.worker.executor import Station, Stop
from hotlap.worker.outbox import Outbox

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workplace:
    name: str
    station: Station
    sources: MirrorUpdater
    scratch: Path
    tell: Callable[[str], None]


class Assignment:
    def __init__(self, attempt: int, server: ServerConnection) -> None:
        self.stop = Stop()
        self._title = f"Attempt {attempt}"
        self._has_order = self._is_ending = False
        self._link = ServerLink(server, f"/attempts/{attempt}", on_cut=lambda: self.stop(kill=True))

    @property
    def is_running(self) -> bool:
        return not self._is_ending and not self._link.is_cut.is_set()

    def drop(self) -> None:
        """Kills the job, and reports nothing more of it."""
        self._link.cut()

    async def carry_out(self, place: Workplace) -> None:
        try:
            ended = await self._result(place)
            self._is_ending = True
            await self._link.call("PUT", "/result", ended)
            place.tell(f"{self._title}: {ended.conclusion}")
        except (AttemptOver, Dismissed):
            if self._has_order:
                place.tell(f"{self._title}: dropped, since its result would no longer count")
        except HotlapError as error:
            _log.warning("%s: the server did not take its result: %s", self._title, error)

    async def _result(self, place: Workplace) -> JobEnded:
        """The server knows the job's number."""
        try:
            order: JobRequest = await self._link.call("POST", "/order", None, JobRequest)
            self._title, self._has_order = f"Run {order.run}, job {order.spec.number}", True
            place.tell(f"{self._title}: started")
            await unless(self.stop.asked, place.sources.fetch(order, self._link))
            with tempfile.TemporaryFile(dir=place.scratch) as spool:
                return await self._run(order, place.station, Outbox(self._link, spool))
        except Interrupted:
            return JobEnded(0, "cancelled")
        except (AttemptOver, Dismissed):
            raise
        except (HotlapError, OSError) as error:
            return JobEnded(0, "failure", reason=str(error))
        except Exception:
            _log.exception("%s cannot go on", self._title)
            return JobEnded(0, "failure", reason="it met a bug in Hotlap")

    async def _run(self, order: JobRequest, station: Station, outbox: Outbox) -> JobEnded:
        """The result comes after the last event. A job whose log cannot be kept is killed."""
        sending = asyncio.create_task(outbox.send())
        sending.add_done_callback(lambda _: self.stop(kill=True))
        try:
            return await station.carry_out(order, outbox.emit, RemoteStorage(self._link), self.stop)
        finally:
            outbox.close()
            await sending
