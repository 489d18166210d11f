"""Gives scale sets their runners on a fleet, each as a run of its server."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from hotlap.client.api import ApiClient, Unavailable
from hotlap.common.errors import HotlapError
from hotlap.common.tasks import any_of, in_daemon_thread
from hotlap.github.runner_package import listed_packages
from hotlap.github.scale_sets.client import ScaleSetClient
from hotlap.scalesets.offers import ScaleSetOffer
from hotlap.store.server.attempts import CANCEL, KILL
from hotlap.worker.github_runner.ephemeral import RunnerControl, RunnerOutcome
from hotlap.worker.github_runner.messages import RunnerOrder, RunnerProgress, RunnerRequest

_log = logging.getLogger(__name__)
_PATH = "github-runners"
_POLL_SECONDS = 0.5


class FleetOptions(Struct, frozen=True):
    server: ApiClient
    label_sets: Sequence[Sequence[str]]  # one for each scale set
    max_runners: int  # of each
    job_minutes: int


class FleetRunners:
    def __init__(
        self,
        fleet: FleetOptions,
        offers: list[ScaleSetOffer],
        github: ScaleSetClient,
        own_copy: Path | None,
    ) -> None:
        self.offers = offers
        self._fleet = fleet
        self._github = github
        self._own_copy = own_copy

    async def prepare(self) -> None:
        try:
            await in_daemon_thread(self._fleet.server.call, "GET", _PATH)
        except HotlapError as error:
            needs = "--remote needs a fleet's server, and an admin token"
            raise HotlapError(f"{error}; {needs}") from None
        await self._first_order()

    async def trial(self) -> str:
        return f"{self._fleet.server.url} takes runners for its fleet."

    async def trouble(self) -> str:
        """A job that the fleet cannot take yet waits in its queue."""
        return ""

    async def keep_up(self) -> None:
        """The server and its workers look after themselves."""

    async def run(
        self, offer: ScaleSetOffer, register: Callable[[], Awaitable[str]], control: RunnerControl
    ) -> RunnerOutcome:
        """It registers only once a worker holds its devices, however long that takes."""
        order = await self._first_order()
        request = RunnerRequest(offer.name, list(offer.rule.labels), self._fleet.job_minutes)
        run, said = int(await self._send("POST", _PATH, request)), ""
        while True:
            try:
                answer = await self._send("PUT", f"{_PATH}/{run}", _with_news(order, control))
                progress = msgspec.msgpack.decode(answer, type=RunnerProgress)
            except Unavailable as error:
                if control.interrupts.killed.done():
                    return RunnerOutcome("cancelled", control.reason)
                progress = RunnerProgress(waits_for=str(error))
            if progress.has_job:
                control.has_job.set()
            if progress.conclusion:
                _log.info("%s: run %d ended in %s", offer.name, run, progress.conclusion)
                return RunnerOutcome(progress.conclusion, progress.reason)
            if progress.waits_for not in ("", said):
                _log.info("%s: run %d: %s", offer.name, run, said := progress.waits_for)
            if progress.ready_attempt and not order.attempt and not control.is_stopped.is_set():
                jit_config = await self._registered(run, register)
                order = structs.replace(
                    order, attempt=progress.ready_attempt, jit_config=jit_config
                )
            elif control.is_stopped.is_set():
                await asyncio.sleep(_POLL_SECONDS)
            else:
                await any_of(control.is_stopped, seconds=_POLL_SECONDS)

    async def _registered(self, run: int, register: Callable[[], Awaitable[str]]) -> str:
        try:
            return await register()
        except HotlapError as error:  # Its worker need not wait to find that out.
            await self._send("PUT", f"{_PATH}/{run}", RunnerOrder(stop=KILL, reason=str(error)))
            raise

    async def _first_order(self) -> RunnerOrder:
        """Downloads are listed for each runner, since their tokens are short-lived."""
        if self._own_copy:
            return RunnerOrder(own_copy=str(self._own_copy.absolute()))
        github = self._github
        return RunnerOrder(
            packages=await in_daemon_thread(listed_packages, github.rest, github.scope)
        )

    async def _send(self, method: str, path: str, message: Struct) -> bytes:
        body = msgspec.msgpack.encode(message)
        return await in_daemon_thread(self._fleet.server.send, method, path, body)


def _with_news(order: RunnerOrder, control: RunnerControl) -> RunnerOrder:
    stop = KILL if control.interrupts.killed.done() else CANCEL * control.is_stopped.is_set()
    news = {"github_result": control.github_result, "reason": control.reason}
    return structs.replace(order, stop=stop, **news)
