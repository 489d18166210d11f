"""Keeps as many runners as a scale set has jobs. GitHub gives any of them any of its jobs."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

from msgspec import Struct, field

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import any_of, in_daemon_thread
from hotlap.github.rest import GitHubError
from hotlap.github.scale_sets.client import JobStillRunning
from hotlap.github.scale_sets.messages import JobMessage
from hotlap.scalesets.backoff import Backoff
from hotlap.scalesets.offers import ScaleSetOffer
from hotlap.scalesets.registry import Registry
from hotlap.store.registrations import Registration
from hotlap.worker.github_runner.ephemeral import RunnerControl, RunnerOutcome

_log = logging.getLogger(__name__)
_MESSAGE_SECONDS = 30  # how long GitHub may take to say that a job is over


class RunnerHost(Protocol):
    async def run(
        self, offer: ScaleSetOffer, register: Callable[[], Awaitable[str]], control: RunnerControl
    ) -> RunnerOutcome:
        """Until the runner and all that it held are gone. `register` gives its configuration."""


class _Runner(Struct, eq=False):
    name: str
    registration: Registration | None = None  # from just before GitHub is asked, until removed
    is_taken: bool = False  # GitHub says that it has a job.
    control: RunnerControl = field(default_factory=RunnerControl)
    is_registered: asyncio.Event = field(default_factory=asyncio.Event)
    is_spare: asyncio.Event = field(default_factory=asyncio.Event)  # It may still get a job.
    is_completed: asyncio.Event = field(default_factory=asyncio.Event)  # by GitHub's word
    has_ended: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_busy(self) -> bool:
        return self.is_taken or self.control.has_job.is_set()

    def stands_for_a_job(self, scale_set: int) -> bool:
        if self.registration and self.registration.scale_set != scale_set:
            return False  # Its scale set was deleted on GitHub, and has been made again.
        return not self.is_completed.is_set() and (self.is_busy or not self.is_spare.is_set())


class Autoscaler:
    """A runner stands for one assigned job, even for a while after it has ended.

    GitHub counts a job for longer than its runner lives, and a second runner for that job would
    hold devices for nothing.
    """

    def __init__(
        self,
        offer: ScaleSetOffer,
        registry: Registry,
        host: RunnerHost,
        tasks: asyncio.TaskGroup,
        idle_seconds: float,
    ) -> None:
        self.offer = offer
        self.capacity = offer.capacity
        self._registry = registry
        self._host = host
        self._tasks = tasks
        self._idle_seconds = idle_seconds
        self._scale_set = 0
        self._assigned = 0
        self._runners: dict[str, _Runner] = {}
        self._backoff = Backoff()

    @property
    def is_idle(self) -> bool:
        return all(one.has_ended.is_set() for one in self._runners.values())

    def begin_session(self, scale_set: int) -> None:
        """Messages may have been lost with the last one, or with a process that was killed."""
        self._scale_set = scale_set
        for runner in self._runners.values():
            if runner.has_ended.is_set() and not runner.registration:
                runner.is_completed.set()
        for left in self._registry.made.all():
            if (left.kind, left.scale_set) == (
                "runner",
                scale_set,
            ) and left.name not in self._runners:
                self._runners[left.name] = runner = _Runner(left.name, left, is_taken=True)
                self._tasks.create_task(self._retire(runner, 0))

    def hear(self, message: JobMessage) -> None:
        if runner := self._runners.get(message.runner_name or ""):
            runner.is_taken = True
            if message.message_type == "JobCompleted":
                runner.control.github_result = message.result or ""
                runner.is_completed.set()

    def scale(self, assigned: int) -> None:
        self._assigned = assigned
        self._rescale()

    def set_capacity(self, capacity: int) -> None:
        self.capacity = capacity
        self._rescale()

    async def runners_ended(self) -> None:
        for runner in list(self._runners.values()):
            await runner.has_ended.wait()

    def stop_all(self, reason: str, *, kill: bool) -> None:
        for runner in self._runners.values():
            runner.control.stop(reason, kill=kill)

    def _rescale(self) -> None:
        counted = [one for one in self._runners.values() if one.stands_for_a_job(self._scale_set)]
        lack = min(self._assigned, self.capacity) - len(counted)
        for _ in range(lack):
            name = f"{self.offer.name}-{os.urandom(4).hex()}"
            self._runners[name] = runner = _Runner(name)
            self._tasks.create_task(self._run(runner))
        # Those that are furthest from a job go first.
        idle = [one for one in reversed(counted) if not one.is_busy]
        idle.sort(key=lambda one: (not one.has_ended.is_set(), one.is_registered.is_set()))
        for runner in idle[: max(0, -lack)]:
            runner.is_spare.set()

    async def _run(self, runner: _Runner) -> None:
        watching = self._tasks.create_task(self._watch(runner))
        control, error = runner.control, None
        try:
            outcome = await self._host.run(self.offer, partial(self._register, runner), control)
        except (HotlapError, OSError) as raised:
            outcome, error = RunnerOutcome("failure", str(raised)), raised
        watching.cancel()
        pause: float = 0
        if control.has_job.is_set():
            self._backoff.reset()
            pause = _MESSAGE_SECONDS
        elif runner.stands_for_a_job(self._scale_set):
            pause = self._backoff.next_pause(error)
            text = "%s: a runner got no job: %s; trying again in %.0f s"
            _log.warning(text, self.offer.name, outcome.reason, pause)
        await self._retire(runner, pause)

    async def _register(self, runner: _Runner) -> str:
        runner.registration = Registration("runner", self._scale_set, runner.name)
        self._registry.made.add(runner.registration)
        add = self._registry.client.add_runner
        added = await in_daemon_thread(add, self._scale_set, runner.name)
        runner.is_registered.set()
        return added.config

    async def _watch(self, runner: _Runner) -> None:
        """Stops a runner that holds its lease without a job."""
        control, seconds = runner.control, self._idle_seconds
        await any_of(runner.is_registered, runner.is_spare)
        await any_of(control.has_job, runner.is_spare, runner.is_completed, seconds=seconds)
        if runner.is_registered.is_set() and not control.has_job.is_set():
            await self._withdraw(runner)
        if not control.has_job.is_set():
            control.stop(f"none came in {seconds:g} s")
            return
        await runner.is_completed.wait()
        await asyncio.sleep(seconds)
        control.stop("GitHub has ended the job, and its runner did not stop", kill=True)

    async def _withdraw(self, runner: _Runner) -> None:
        """GitHub is asked first, since it may be giving the runner a job at this very moment."""
        try:
            await self._deregister(runner)
        except JobStillRunning:
            runner.is_taken = True
            self._rescale()
            await any_of(runner.control.has_job, runner.is_completed, seconds=self._idle_seconds)
        except GitHubError:
            pass  # It is tried again once the runner has ended.

    async def _retire(self, runner: _Runner, pause: float) -> None:
        """`pause` is for how long it is not replaced, if GitHub still counts its job."""
        runner.has_ended.set()
        backoff = Backoff()
        while runner.registration:
            try:
                await self._deregister(runner)
            except GitHubError as error:  # Of a dead runner's job, GitHub learns only in minutes.
                await asyncio.sleep(backoff.next_pause(error))
        if runner.stands_for_a_job(self._scale_set):
            await any_of(runner.is_completed, seconds=pause)
        del self._runners[runner.name]
        self._rescale()

    async def _deregister(self, runner: _Runner) -> None:
        if runner.registration:
            await self._registry.remove(runner.registration)
            runner.registration = None
