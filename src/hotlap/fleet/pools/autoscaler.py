"""Keeps each pool at the workers that the waiting jobs need.

It compares what is stored with what the provider has, so a restart at any moment loses nothing.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Mapping

from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.common.formatting import counted
from hotlap.common.tasks import in_daemon_thread
from hotlap.fleet.pools.command import CommandProvider
from hotlap.fleet.pools.provider import Provider, RequestState
from hotlap.fleet.pools.slurm import SlurmProvider
from hotlap.fleet.registry import WorkerRegistry
from hotlap.server.scheduling.pools import WorkerPool, workers_needed
from hotlap.server.service import Service
from hotlap.store.server.worker_requests import WorkerRequest

_log = logging.getLogger(__name__)
_LOOK_SECONDS = 1
_LISTING_SECONDS = 5  # A cluster's controller serves all its users.
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 15 * 60
_LEAVING_SECONDS = 60  # for a worker that has left to clear its folder away
_SHOWN_FAILURES = 3


class PoolAutoscaler:
    def __init__(self, pool: WorkerPool, service: Service, registry: WorkerRegistry) -> None:
        self._pool, self._settings = pool, pool.settings
        self._service, self._call = service, service.call
        self._registry, self._requests = registry, registry.requests
        self._prefix = f"{pool.settings.name}-{registry.table.fleet_id()}-"
        private = [*service.settings.private_files, str(service.settings.home)]
        is_slurm = pool.settings.type == "slurm"
        self._provider: Provider = (
            SlurmProvider(pool.settings, private) if is_slurm else CommandProvider(pool.settings)
        )
        self._states: dict[str, RequestState] | None = None
        self._listed = 0.0  # when the provider was asked for those
        self._absent_since: dict[str, float] = {}  # of those that should be in touch

    async def serve(self) -> None:
        while True:
            try:
                await self._adjust()
            except (HotlapError, OSError) as error:
                if str(error) != self._pool.status.reason:
                    _log.warning("the pool %s: %s", self._settings.name, error)
                self._pool.status = structs.replace(self._pool.status, reason=str(error))
                await asyncio.sleep(_LISTING_SECONDS)
            await asyncio.sleep(_LOOK_SECONDS)

    async def _adjust(self) -> None:
        name = self._settings.name
        requests = await self._call(self._requests.open, name)
        if not self._listed or (requests and time.time() - self._listed > _LISTING_SECONDS):
            await self._list({one.name for one in requests})
        for request in requests:
            await self._end_if_over(request)
        coming, needed, failures = await self._call(self._demand)
        for request in coming[needed:]:
            await self._end(request.name)
        pause_ends = _pause_ends(failures)
        # After a failure, one at a time, until one has joined.
        for _ in range(len(coming), min(needed, 1) if failures else needed):
            if time.time() < pause_ends or not await self._ask():
                break
        await self._call(self._publish)

    async def _list(self, wanted: set[str]) -> None:
        """Also stops what the server has no record of, as after a restore."""
        asked = time.time()
        self._states, self._listed = await in_daemon_thread(self._provider.states), asked
        for name in self._states or ():
            if name.startswith(self._prefix) and name not in wanted:
                await in_daemon_thread(self._provider.stop, name)

    def _demand(self) -> tuple[list[WorkerRequest], int, list[WorkerRequest]]:
        """Those that are on their way, how many should be, and the failures in a row."""
        scheduler = self._service.scheduler
        room, coming = {}, {}
        for pool in (one.settings for one in scheduler.pools):
            requests = self._requests.open(pool.name)
            coming[pool.name] = [one for one in requests if not self._has_arrived(one)]
            room[pool.name] = pool.max_workers - len(requests) + len(coming[pool.name])
        name = self._settings.name
        needed = workers_needed(scheduler.pools, room, scheduler.waiting_for_pools())[name]
        # Those that run come first, so that the ones that are given up have cost nothing.
        mine = sorted(coming[name], key=lambda one: not self._is_running(one.name))
        has_recovered = len(mine) < len(self._requests.open(name))
        return mine, needed, [] if has_recovered else self._requests.failures(name)

    def _has_arrived(self, request: WorkerRequest) -> bool:
        """It has offered to take jobs, if only once."""
        worker = self._service.scheduler.workers.get(request.name)
        return bool(worker and not worker.is_draining) or self._requests.has_worked(request.name)

    def _is_running(self, name: str) -> bool:
        """As far as is known. A provider that cannot tell has started it at once."""
        return self._states is None or (name in self._states and self._states[name].is_running)

    async def _end_if_over(self, request: WorkerRequest) -> None:
        name, now = request.name, time.time()
        is_gone = self._states is not None and name not in self._states
        is_gone &= self._listed > request.requested  # or the listing is older than the request
        if self._registry.is_in_touch(name) and not is_gone:
            self._absent_since.pop(name, None)
            return
        if not is_gone and not self._is_running(name):
            return
        absent = now - self._absent_since.setdefault(name, now)
        has_left = request.joined and not await self._call(self._registry.table.find, "name", name)
        if has_left:
            patience = 0 if self._states is None else _LEAVING_SECONDS
        else:
            patience = self._settings.start_timeout
        if is_gone or absent >= patience:
            await self._end(name, await self._call(self._failure_of, request, is_gone))

    def _failure_of(self, request: WorkerRequest, is_gone: bool) -> str:
        if not request.joined and is_gone:
            return "it ended before it joined"
        if not request.joined:
            return f"it did not join within {self._settings.start_timeout} s"
        jobs = self._service.scheduler.waiting_for_pools()
        is_wanted = any(not self._pool.why_unfit(job.runs_on, job.seconds) for job, _ in jobs)
        if is_wanted and not self._requests.has_worked(request.name):
            return "it took none of the waiting jobs; does it have the devices that the pool names?"
        return ""

    async def _ask(self) -> bool:
        name = self._prefix + secrets.token_hex(3)
        token = await self._call(self._requests.add, name, self._settings.name)
        try:
            await in_daemon_thread(self._provider.start, name, self._variables(name, token))
        except (HotlapError, OSError) as error:
            cause, _, output = str(error).partition("\n")
            await self._end(name, cause, output.replace(token, "***") or cause)
            return False
        return True

    def _variables(self, name: str, token: str) -> Mapping[str, str]:
        pool = self._settings
        variables = {
            "HOTLAP_SERVER": self._service.settings.url,
            "HOTLAP_TOKEN": token,
            "HOTLAP_CONCURRENT_JOBS": str(pool.slots),
            "HOTLAP_WORKER_NAME": name,
            "HOTLAP_WORKER_LABELS": ",".join(pool.labels),
            "HOTLAP_WORKER_IDLE_TIME": str(pool.idle_time),
        }
        limit = {"HOTLAP_WORKER_TIME_LIMIT": str(pool.time_limit)} if pool.time_limit else {}
        return variables | limit

    async def _end(self, name: str, failure: str = "", output: str = "") -> None:
        """If it cannot be stopped, it stays on record, and that is tried again."""
        if failure and not output:
            try:
                output = await in_daemon_thread(self._provider.output, name)
            except HotlapError as error:
                output = str(error)
        await in_daemon_thread(self._provider.stop, name)
        await self._call(self._registry.dismiss, name, f"the worker {name} has ended")
        await self._call(self._requests.end, name, failure, output)
        self._absent_since.pop(name, None)
        if failure:
            _log.warning("the worker %s failed: %s", name, failure)

    def _publish(self) -> None:
        requests = self._requests.open(self._settings.name)
        failures = self._requests.failures(self._settings.name)
        workers = {one.name: self._doing(one) for one in requests}
        if coming := [workers[one.name] for one in requests if not one.joined]:
            reason = coming[0]
        elif len(requests) >= self._settings.max_workers:
            reason = f"it has its {counted(len(requests), 'worker')} already"
        elif time.time() < _pause_ends(failures):
            reason = f"the last one failed ({failures[0].failure}); another follows after a pause"
        else:
            reason = "asking for one"
        self._pool.status = structs.replace(
            self._pool.status, workers=workers, reason=reason, failures=failures[:_SHOWN_FAILURES]
        )

    def _doing(self, request: WorkerRequest) -> str:
        if request.joined:
            return "working" if self._registry.is_in_touch(request.name) else "leaving"
        state = (self._states or {}).get(request.name)
        return state.reason if state and not state.is_running else "starting"


def _pause_ends(failures: list[WorkerRequest]) -> float:
    if not failures:
        return 0
    pause = _FIRST_PAUSE * 2.0 ** min(len(failures) - 1, 10)
    return (failures[0].ended or 0) + min(pause, _LONGEST_PAUSE)
