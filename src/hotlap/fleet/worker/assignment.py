"""One attempt on a worker, from the server's request to its result."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import in_daemon_thread
from hotlap.engine.messages import JobEnded
from hotlap.fleet.git_packs import pack_request, take_pack
from hotlap.fleet.worker.github_runner import RunnerAttempt
from hotlap.fleet.worker.link import Dismissed, ServerConnection, ServerLink
from hotlap.fleet.worker.storage import RemoteStorage
from hotlap.source.mirror import Mirror, clear_locks
from hotlap.store.files.layout import mirror_folder
from hotlap.store.server.attempts import AttemptLost, AttemptOver
from hotlap.worker.attempts import AttemptRunner, failure_from
from hotlap.worker.executor import JobControl
from hotlap.worker.job_request import JobRequest

_log = logging.getLogger(__name__)
# Slurm signals every process of an allocation, so a step may die before its worker hears why.
_PREEMPTION_SECONDS = 1


class MirrorUpdater:
    """Keeps a worker's mirrors up to what its jobs need."""

    def __init__(self, home: Path, scratch: Path) -> None:
        self._home = home
        self._scratch = scratch
        self._locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._latest: dict[Path, set[str]] = {}  # what each mirror was last found to have

    async def fetch(self, request: JobRequest, link: ServerLink) -> None:
        """Jobs take turns, so those after the first find that they lack nothing."""
        folder = mirror_folder(self._home, request.source.identity)
        needed = {request.source.sha, *request.refs.values()}
        if not folder.exists():  # It was damaged, or dropped for the size cap.
            self._latest.pop(folder, None)
        if needed <= self._latest.get(folder, set()):
            return
        async with self._locks[folder]:
            if folder not in self._latest:
                clear_locks(folder)
            mirror = await in_daemon_thread(Mirror, folder)
            lacking = await in_daemon_thread(pack_request, mirror, needed)
            if lacking.wanted:
                file = self._scratch / f"{request.attempt}.pack"
                try:
                    await link.download("POST", "/source", lacking, file)
                    await in_daemon_thread(take_pack, mirror, file, lacking)
                finally:
                    file.unlink(missing_ok=True)
            self._latest[folder] = needed


class Lifetime(NamedTuple):
    """Of a worker on a machine that it has only borrowed."""

    idle_seconds: float | None = None
    ends_at: float | None = None


class WorkerParts(NamedTuple):
    name: str
    server: ServerConnection
    runner: AttemptRunner
    mirrors: MirrorUpdater
    tell: Callable[[str], None]
    lifetime: Lifetime


class Assignment:
    def __init__(self, attempt: int, worker: WorkerParts) -> None:
        self._worker = worker
        self.control = JobControl()
        self._title = f"Attempt {attempt}"
        self._has_request = self._is_ending = False
        kill = partial(self.control.stop, kill=True)
        self._link = ServerLink(worker.server, f"/attempts/{attempt}", on_cut=kill)

    @property
    def is_running(self) -> bool:
        return not self._is_ending and not self._link.is_cut.is_set()

    def drop(self) -> None:
        """Kills the job, and reports nothing more of it."""
        self._link.cut()

    async def run(self) -> None:
        try:
            ended = await self._result()
            has_failed = isinstance(ended, JobEnded) and ended.conclusion == "failure"
            if has_failed and self._worker.lifetime.idle_seconds:
                await asyncio.sleep(_PREEMPTION_SECONDS)
            self._is_ending = True
            await self._link.call("PUT", "/result", ended)
            is_lost = isinstance(ended, AttemptLost)
            outcome = ended.conclusion if isinstance(ended, JobEnded) else ended.reason
            self._worker.tell(f"{self._title}: {'handed back: ' if is_lost else ''}{outcome}")
        except (AttemptOver, Dismissed):
            if self._has_request:
                self._worker.tell(f"{self._title}: dropped, since its result would no longer count")
        except HotlapError as error:
            _log.warning("%s: the server did not take its result: %s", self._title, error)

    async def _result(self) -> JobEnded | AttemptLost:
        link, worker = self._link, self._worker
        try:
            request: JobRequest = await link.call("POST", "/order", None, JobRequest)
            self._title, self._has_request = f"Run {request.run}, job {request.spec.number}", True
            worker.tell(f"{self._title}: started")
            if request.is_github_runner:
                async with worker.runner.reporting(request.run, self._send, self.control) as outbox:
                    attempt = RunnerAttempt(request, worker.runner.executor, link, outbox.emit)
                    return await attempt.run(self.control)
            fetch, storage = partial(worker.mirrors.fetch, request, link), RemoteStorage(link)
            return await worker.runner.run(request, fetch, storage, self._send, self.control)
        except (AttemptOver, Dismissed):
            raise
        except Exception as error:
            return failure_from(error, self._title)

    async def _send(self, number: int, batch: list[msgspec.Raw]) -> None:
        await self._link.call("PUT", f"/events/{number}", batch)
