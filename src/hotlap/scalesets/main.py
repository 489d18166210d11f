"""Starts `hotlap runner`, and stops it in good order."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Interrupted, in_daemon_thread, unless
from hotlap.github.scale_sets.client import ScaleSetClient
from hotlap.github.scale_sets.messages import ScaleSet
from hotlap.scalesets.autoscaler import Autoscaler, RunnerHost
from hotlap.scalesets.backoff import Backoff, through_outages
from hotlap.scalesets.fleet_runners import FleetOptions, FleetRunners
from hotlap.scalesets.listener import ScaleSetListener
from hotlap.scalesets.local_runners import LocalRunners
from hotlap.scalesets.offers import ScaleSetOffer, fleet_offers, scale_set_offers
from hotlap.scalesets.program import RunnerProgram
from hotlap.scalesets.registry import Registry
from hotlap.scalesets.watchdog import LeftOnGitHub, watched
from hotlap.server.machine import open_shared_executor
from hotlap.server.settings import ServerSettings
from hotlap.store.database import Database
from hotlap.store.processes import hold_process_lock
from hotlap.store.registrations import Registrations
from hotlap.worker.state import open_state
from hotlap.worker.upkeep import on_stop_signal

_log = logging.getLogger(__name__)
_HEALTH_SECONDS = 5
_LEAVING_SECONDS = 30


class RunnerOptions(Struct, frozen=True):
    settings: ServerSettings
    client: ScaleSetClient
    name: str
    runner_dir: Path | None
    idle_seconds: float
    tell: Callable[[str], None]
    fleet: FleetOptions | None = None  # With it, no job runs on this machine.


class _Runners(RunnerHost, Protocol):
    """This machine's, or a fleet's."""

    offers: list[ScaleSetOffer]

    async def prepare(self) -> None: ...

    async def trial(self) -> str:
        """Tries as much of a runner as can be tried without GitHub, and says what worked."""

    async def trouble(self) -> str:
        """Why no job can be taken now."""

    async def keep_up(self) -> None: ...


def serve_scale_sets(options: RunnerOptions) -> None:
    owner = f"{options.client.scope.url} as {options.name}".lower()
    with (
        watched(options.client, owner),
        open_state() as database,
        _open_runners(options, database) as runners,
    ):
        made = Registrations(database, owner)
        with made.claimed():
            asyncio.run(_Service(options, runners, Registry(options.client, made)).serve())


def check_scale_sets(options: RunnerOptions) -> None:
    """Tries all that can be tried without making anything on GitHub."""
    client, tell = options.client, options.tell
    with open_state() as database, _open_runners(options, database) as runners:
        for offer in runners.offers:
            client.find_scale_set(offer.name, client.group_id(offer.rule.group))
        tell(f"The credentials can manage the runners of {client.scope.url}.")
        if trouble := asyncio.run(runners.trouble()):
            raise HotlapError(f"this machine would take no job, since {trouble}")
        asyncio.run(runners.prepare())
        tell(asyncio.run(runners.trial()))
        _describe(options, [(offer, None) for offer in runners.offers])


@contextlib.contextmanager
def _open_runners(options: RunnerOptions, database: Database) -> Iterator[_Runners]:
    if fleet := options.fleet:
        offers = fleet_offers(options.name, fleet.label_sets, fleet.max_runners)
        yield FleetRunners(fleet, offers, options.client, options.runner_dir)
        return
    settings = options.settings
    program = RunnerProgram(options.client, settings.home, options.runner_dir)
    with (
        hold_process_lock(database) as process,
        open_shared_executor(
            settings, process.folder, options.tell, needs_sandbox=True
        ) as executor,
    ):
        offers = scale_set_offers(options.name, settings.machine.runners, executor.capacity)
        yield LocalRunners(executor, offers, program, database, process)


def _describe(
    options: RunnerOptions, offers: Sequence[tuple[ScaleSetOffer, ScaleSet | None]]
) -> None:
    """An Enterprise Server may silently drop all labels but the name."""
    lines = {}
    for offer, made in offers:
        kept = {label.name.lower() for label in made.labels} if made else None
        is_whole = kept is None or kept >= {label.lower() for label in offer.rule.labels}
        if not is_whole:
            options.tell(f"Warning: GitHub did not keep the labels of {offer.name}, only its name")
        labels = offer.rule.labels if is_whole and offer.rule.labels else [offer.name]
        lines[offer.runs_on(labels)] = f"{offer.summary}, {offer.capacity} at a time"
    options.tell(f"Workflows reach {'the fleet' if options.fleet else 'this machine'} with:")
    for line, comment in lines.items():
        options.tell(f"  {line:{max(map(len, lines))}}  # {comment}")
    if not (options.fleet or options.settings.share_docker):
        options.tell("Jobs cannot use containers unless the settings have share-docker = true.")


class _Service:
    def __init__(self, options: RunnerOptions, runners: _Runners, registry: Registry) -> None:
        self._options = options
        self._runners = runners
        self._trouble = ""
        self._registry = registry
        self._listeners: list[ScaleSetListener] = []
        self._is_stopping = asyncio.Event()
        self._signals = itertools.count(1)

    async def serve(self) -> None:
        on_stop_signal(self._on_signal)
        try:
            async with asyncio.TaskGroup() as tasks:
                await unless(self._is_stopping, self._start(tasks))
                await self._is_stopping.wait()
                for listener in self._listeners:
                    await listener.scaler.runners_ended()
                raise Interrupted  # which cancels the tasks
        except BaseExceptionGroup as group:
            if failures := group.split(Interrupted)[1]:
                raise failures.exceptions[0] from None
        finally:
            await self._leave()

    async def _start(self, tasks: asyncio.TaskGroup) -> None:
        """A refusal now is a mistake in the settings. Later ones are waited out."""
        options, runners, registry = self._options, self._runners, self._registry
        sign_in = partial(in_daemon_thread, lambda: registry.client.service_url)
        await through_outages(sign_in, "signing in")
        await through_outages(runners.prepare, "fetching GitHub's runner")
        listeners = [
            ScaleSetListener(
                registry, Autoscaler(offer, registry, runners, tasks, options.idle_seconds)
            )
            for offer in runners.offers
        ]
        made = [await through_outages(one.create, one.scaler.offer.name) for one in listeners]
        await registry.remove_all(keeping=frozenset(scale_set.id for scale_set in made))
        _describe(options, list(zip(runners.offers, made, strict=True)))
        self._trouble = await runners.trouble()
        self._listeners = listeners
        self._offer_capacity()
        for listener in listeners:
            tasks.create_task(listener.listen())
        tasks.create_task(self._watch_health())
        tasks.create_task(runners.keep_up())

    async def _watch_health(self) -> None:
        while True:
            await asyncio.sleep(_HEALTH_SECONDS)
            self._trouble = await self._runners.trouble()
            self._offer_capacity()

    def _offer_capacity(self) -> None:
        for listener in self._listeners:
            listener.accept_jobs(not (self._is_stopping.is_set() or self._trouble))

    def _on_signal(self) -> None:
        self._is_stopping.set()
        self._offer_capacity()
        if (count := next(self._signals)) > 1:
            for listener in self._listeners:
                listener.scaler.stop_all("`hotlap runner` was stopped", kill=count > 2)
        elif not all(listener.scaler.is_idle for listener in self._listeners):
            _log.info("taking no more jobs; signal again to cancel those that are running")

    async def _leave(self) -> None:
        backoff, cause = Backoff(), "GitHub does not answer"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LEAVING_SECONDS):
                while refusals := await self._registry.remove_all():
                    cause = str(refusals[0])
                    if not any(error.is_transient for error in refusals):
                        break
                    await backoff.after(refusals[0], "leaving")
        if left := self._registry.made.all():
            names = ", ".join(f"the {one.kind} {one.name}" for one in left)
            later = "that is tried for a while in the background, and at the next start"
            raise LeftOnGitHub(f"cannot remove {names} from GitHub: {cause}; {later}")
