"""Takes a warm job through its steps: reuses those that it can, and keeps those that are slow."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.config import Runner
from hotlap.devices.matching import find_runner
from hotlap.runner.checkpoints.tracked_files import TrackedFiles
from hotlap.runner.resources import WarmOptions
from hotlap.runner.steps.last_script import last_script
from hotlap.runner.steps.lifecycle import name_in_job
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.warm import obstacles
from hotlap.runner.warm.facts import JobFacts
from hotlap.runner.warm.file_times import FileTimes
from hotlap.runner.warm.finder import FoundLayer, LayerFinder, LayerMiss
from hotlap.runner.warm.job_state import mark_saved_caches, restore_state, take_state
from hotlap.runner.warm.layer import KeptStep, digest
from hotlap.runner.warm.maker import LayerMaker, ObservedStep
from hotlap.runner.warm.sandbox import WarmSandbox
from hotlap.runner.warm.source import SourceFolder, reads_history
from hotlap.runner.warm.summary import WarmSummary
from hotlap.runner.warm.turns import take_turn
from hotlap.sandbox.layers.stack import LayerStack
from hotlap.workflow.model import Step
from hotlap.workflow.named_contexts import expression_sources

RunStep = Callable[[Step], Awaitable[None]]

_MAX_LAYERS = 40  # Each takes room in the options of a mount.


class _StepStart(NamedTuple):
    """When a step began, and how long the job's lists were then."""

    time: float
    actions: int
    notes: int
    cache_lookups: int
    fetched: int


def open_warm_job(
    job: RunningJob,
    options: WarmOptions,
    stack: LayerStack,
    files: TrackedFiles,
    count_time: Callable[[float], None],
    has_pre_steps: bool,
) -> "WarmJob | None":
    """After the job's set-up. None if it is to run as any other job does.

    `count_time` takes seconds off the job's time limit, or gives them back.
    """
    runs_on, runners = job.spec.runs_on, job.environment.machine.runners
    runner = find_runner(runners, runs_on.labels, runs_on.group) or Runner()
    if options.only_by_runner and not runner.warm:
        return None
    steps, last = job.spec.job.steps, last_script(job.spec.job.steps, job.spec.contexts)
    if last is None:
        return None
    if all(obstacles.is_checkout(job, step) for step in steps[:last]):
        WarmSummary(job.log).explain_no_layers(name_in_job(job, steps[last]))
        return None
    mark = _docker_mark(job, options)
    if options.retries_docker_jobs:
        mark.unlink(missing_ok=True)
    why = obstacles.job_obstacle(job, has_pre_steps) or ("it uses Docker" if mark.exists() else "")
    if why:
        job.log.note(f"ran without layers: {why}")
        return None
    return WarmJob(job, options, stack, files, count_time)


class WarmJob:
    """Checkouts always run, and go beneath the layers. No layer reaches across one."""

    def __init__(
        self,
        job: RunningJob,
        options: WarmOptions,
        stack: LayerStack,
        files: TrackedFiles,
        count_time: Callable[[float], None],
    ) -> None:
        self._job = job
        self._options = options
        self._stack = stack
        self._steps = job.spec.job.steps
        shell_at = job.run.breakpoint.step if job.run.breakpoint else None
        shells = (index for index, step in enumerate(self._steps) if step.id == shell_at)
        self._last = min([last_script(self._steps, job.spec.contexts) or 0, *shells])
        usual = (step for step in self._steps if step.id != shell_at)
        self._checkouts = [step for step in usual if obstacles.is_checkout(job, step)]
        self._first_env = dict(job.frame.layers[0].env)
        self._facts = JobFacts(job, (step.id for step in self._checkouts))
        self._source = SourceFolder(stack.source, job.folder.workspace)
        self._sandbox = WarmSandbox(job, stack, list(self._facts.shares))
        parts = (self._facts, self._source, stack)
        self._finder = LayerFinder(options, job.run.id, _label(job), *parts)
        self._maker = LayerMaker(job, options, self._facts, self._source)
        self._summary = WarmSummary(job.log)
        self._files = files
        self._count_time = count_time
        self._times = FileTimes(job, self._source, stack, files, self._facts.job_began)
        files.new_status = partial(stack.quiet_status, job.folder.workspace)
        self._is_layering = True  # until the first step that no layer can hold
        self._chain: list[str] = []  # the names of the stored layers that the job stands on
        self._unkept: list[ObservedStep] = []  # the steps that have run on top of those
        self._ahead: list[tuple[KeptStep, int]] = []  # the reused steps yet to pass, with their run

    async def take(self, index: int, run_step: RunStep) -> None:
        step = self._steps[index]
        if self._job.status != "success":
            self._stop()
        if self._is_layering and index >= self._last:
            if not self._job.run.breakpoint:
                self._summary.explain_no_layers(self._facts.name_of(step))
            self._stop()
        if step in self._checkouts:
            await self._check_out(step, run_step)
            return
        async with AsyncExitStack() as turn:
            if self._is_layering and not self._ahead:
                began = time.monotonic()
                await turn.enter_async_context(self._turn(step))
                await self._look_for_layer(index)
                waited = time.monotonic() - began
                self._count_time(sum(kept.seconds for kept, _ in self._ahead) - waited)
            if self._ahead:
                await self._pass_over(step)
            else:
                await self._run(index, run_step)

    async def finish(self) -> None:
        """Before the post steps."""
        self._stop()
        with self._unless_killed():
            if self._stack.view == "source" or self._sandbox.is_stale:
                await self._sandbox.show("stacked")

    async def check(self) -> None:
        """Raises HotlapError if the job may not have seen its files as they are."""
        if self._stack.view == "observed":
            await self._sandbox.accesses()
        self._refuse_docker()

    # Reusing

    def _turn(self, step: Step) -> AbstractAsyncContextManager[None]:
        """No job waits for a step that is known not to be kept."""
        job, options = self._job, self._options
        own, given = self._facts.evaluated(step, (), is_skipped=False)
        if not self._may_keep or obstacles.secret_among(job, given):
            return nullcontext()
        facts = [*(one.facts for one in self._unkept), own]
        # A run that makes its layers afresh has no use for one that another has begun.
        peers = job.run.id if options.not_before else (options.scopes[0], job.github["sha"])
        key = digest((peers, self._chain, self._facts.of_job, facts))
        event = events.JobWaiting(*job.log.key, "waiting for a layer that another job is making")
        lock = options.folder / "turns" / key
        return take_turn(lock, job.environment.interrupts, lambda: job.log.emit(event))

    async def _look_for_layer(self, index: int) -> None:
        """One that another job has made meanwhile also stands for the quick steps before this."""
        done = len(self._unkept)
        ends = (at for at in range(index, self._last) if self._steps[at] in self._checkouts)
        steps = self._steps[index - done : next(ends, self._last)]
        found = await asyncio.to_thread(self._finder.find, self._parent, steps, done + 1)
        if not isinstance(found, FoundLayer):
            self._summary.add_miss(found)
            return
        later = self._steps[index - done + len(found.record.steps) : self._last]
        await asyncio.to_thread(self._times.allow_for, found.record, later)
        self._sandbox.start_from(found.folder, found.hold)
        self._chain.append(found.folder.name)
        self._summary.add_reused(found.record)
        for step, kept in zip(steps, found.record.steps, strict=False):
            self._note_sightings(step, {one.path: one.access for one in kept.seen})
        for step, kept in zip(steps[:done], found.record.steps, strict=False):
            restore_state(self._job, step, kept.state, self._first_env)
        self._unkept = []
        self._ahead = [(one, found.record.run) for one in found.record.steps[done:]]

    async def _pass_over(self, step: Step) -> None:
        job, (kept, run) = self._job, self._ahead.pop(0)
        log = job.log.new_step(self._facts.name_of(step))
        result = restore_state(job, step, kept.state, self._first_env)
        if result.outcome != "skipped":
            log.line(f"Reused from a layer; see run {run}.")
        log.finish(result.outcome, result.conclusion)
        if not self._ahead:
            await mark_saved_caches(job)

    # Running and keeping

    async def _check_out(self, step: Step, run_step: RunStep) -> None:
        sandbox = self._sandbox
        with self._unless_killed():
            if sandbox.has_layers and "hashfiles(" in "".join(expression_sources(step)).lower():
                self._stop(step, "it hashes files, which earlier steps may have written")
                await sandbox.show("stacked")
            elif sandbox.has_layers and sandbox.covers_checkout(step):
                self._stop(step, "it checks out into a folder that earlier steps have changed")
                await sandbox.show("stacked")
            elif sandbox.has_layers:
                await sandbox.show("source")
        await run_step(step)
        if self._job.folder.is_stacked:
            sandbox.has_writes = True
        else:
            sandbox.remove_own_files()

    async def _run(self, index: int, run_step: RunStep) -> None:
        job, sandbox, step = self._job, self._sandbox, self._steps[index]
        with self._unless_killed():
            if self._is_layering or sandbox.has_layers:
                await sandbox.show("observed" if index < self._last else "stacked")
            await self._times.before_step()
        if why := sandbox.unobservable:
            self._stop(step, f"what it reads cannot be seen without FUSE ({why})")
        sandbox.has_writes, sandbox.is_pinned = True, sandbox.is_pinned or step.background
        lengths = len(job.actions.loaded), len(job.log.notes), len(job.caches.lookups)
        start = _StepStart(time.time(), *lengths, len(job.actions.fetched))
        await run_step(step)
        self._refuse_docker()
        if self._stack.view == "observed":
            with self._unless_killed():
                await self._follow(index, start)

    async def _follow(self, index: int, start: _StepStart) -> None:
        """Takes note of what a step saw, and keeps it if the steps so far were slow."""
        job, step, seconds = self._job, self._steps[index], time.time() - start.time
        leftovers = await self._sandbox.leftovers()  # First, as they may still be reading.
        accesses, used_remote = await self._sandbox.accesses()
        self._note_sightings(step, accesses)
        if not self._is_layering or job.status != "success":
            return
        result, actions = job.frame.results.get(step.id), job.actions.loaded[start.actions :]
        is_skipped = bool(result and result.outcome == "skipped")
        facts, given = self._facts.evaluated(step, actions, is_skipped=is_skipped)
        why = (
            obstacles.step_obstacle(job, step, actions, given, is_skipped=is_skipped)
            or obstacles.effect(job, used_remote=used_remote, used_git=reads_history(accesses))
            or leftovers.obstacle
            or await asyncio.to_thread(obstacles.share_obstacle, job, leftovers.shares, start.time)
        )
        if why:
            self._stop(step, why)
            return
        facts |= self._facts.values(step, (f"share {path}" for path in leftovers.shares))
        lookups = job.caches.lookups[start.cache_lookups :]
        lookups = lookups if obstacles.counts_caches(job, step) else []
        facts |= self._facts.of_fetched(lookups, job.actions.fetched[start.fetched :])
        state = take_state(job, step, job.log.notes[start.notes :], self._first_env)
        has_token = any(job.secrets["GITHUB_TOKEN"] in text for text in given.values())
        self._unkept.append(
            ObservedStep(
                step,
                self._facts.name_of(step),
                start.time,
                seconds,
                facts,
                accesses,
                state,
                has_token,
            )
        )
        is_slow = sum(one.seconds for one in self._unkept) >= self._options.threshold
        if is_slow or self._steps[index + 1] in self._checkouts:
            await self._keep(index)

    async def _keep(self, index: int) -> None:
        if not self._may_keep:
            self._stop()
            return
        await self._sandbox.rebuild("observed" if index + 1 < self._last else "stacked")
        parent = self._parent
        arguments = (self._stack, parent, _label(self._job), self._unkept)
        try:
            self._chain.append(await asyncio.to_thread(self._maker.store, *arguments))
        except HotlapError as error:
            self._stop(self._steps[index], str(error))
        except OSError as error:
            self._stop(self._steps[index], f"its layer could not be kept: {error.strerror}")
        else:
            self._summary.add_kept(one.name for one in self._unkept)
            await asyncio.to_thread(self._finder.drop_superseded, parent)
        self._unkept = []

    def _stop(self, step: Step | None = None, why: str = "") -> None:
        """From here on every step runs."""
        if self._is_layering:
            self._is_layering = False
            self._summary.write(LayerMiss(self._facts.name_of(step), why) if step else None)

    def _refuse_docker(self) -> None:
        try:
            self._stack.refuse_docker("run it again, and it will do without them")
        except HotlapError:
            (mark := _docker_mark(self._job, self._options)).parent.mkdir(exist_ok=True)
            mark.touch()
            raise

    def _note_sightings(self, step: Step, accesses: dict[bytes, int]) -> None:
        self._files.history.sightings[step.id] = self._source.sightings(accesses)

    @property
    def _may_keep(self) -> bool:
        return "write" in self._job.spec.cache_access and len(self._chain) < _MAX_LAYERS

    @property
    def _parent(self) -> str:
        return self._chain[-1] if self._chain else ""

    @contextmanager
    def _unless_killed(self) -> Iterator[None]:
        """A killed job has no sandbox to ask, and runs no more steps."""
        try:
            yield
        except (HotlapError, OSError):
            if not self._job.environment.interrupts.killed.done():
                raise


def _label(job: RunningJob) -> str:
    return digest((job.spec.workflow_path, job.spec.name, job.spec.contexts.get("matrix")))


def _docker_mark(job: RunningJob, options: WarmOptions) -> Path:
    name = digest((options.docker_scope, job.spec.workflow_path, job.spec.job.id))
    return options.folder / "docker" / name
