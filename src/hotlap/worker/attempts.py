"""Runs the jobs that a server sends, in the server's own process or on a fleet's worker."""

import asyncio
import contextlib
import functools
import logging
import operator
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, cast

from msgspec import structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.shell_messages import ShellMessage, ShellRequest
from hotlap.common.tasks import Interrupted, in_daemon_thread, unless
from hotlap.devices.matching import Match
from hotlap.engine.messages import JobEnded
from hotlap.planning.commit_tree import CommitTree
from hotlap.planning.overrides import Overrides, read_replacement
from hotlap.runner.resources import RunResources
from hotlap.runner.storage import Storage
from hotlap.sandbox.launcher import NO_SUPERVISOR
from hotlap.sandbox.removal import remove_tree
from hotlap.source.mirror import SIGNS_OF_DAMAGE, discard_if_damaged
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import publish, take_snapshot, write_redirects
from hotlap.store.files.folders import using
from hotlap.store.files.layout import mirror_folder
from hotlap.store.server.attempts import AttemptLost
from hotlap.worker.capacity import WorkerCapacity
from hotlap.worker.executor import JobControl, JobExecutor, JobInputs, ReadyJob
from hotlap.worker.health import MachineHealth
from hotlap.worker.job_request import JobRequest
from hotlap.worker.kept_jobs import KeptJob, KeptJobs
from hotlap.worker.machine import downloads_owner, warm_options
from hotlap.worker.outbox import BatchPace, Outbox, SendBatch
from hotlap.worker.remote_console import RemoteConsole, ShellLink

_log = logging.getLogger(__name__)
_FULL_DISK = re.compile(  # in the words of the C library, SQLite and git
    rb"No space left on device|Disk quota exceeded|database or disk is full|Out of diskspace"
)
_SIGN_BYTES = 4096  # A program's last words say why it failed.
_SET_UP_STEP = 1

ReportedEvent: Any = functools.reduce(
    operator.or_,
    (one for one in vars(events).values() if events.JobEvent in getattr(one, "__mro__", ())),
)


class _Signs:
    """What an attempt's events tell of whose fault its failure is."""

    def __init__(self) -> None:
        self.has_source = False
        self.has_begun = False  # its first step
        self.of_full_disk = False
        self.of_damaged_mirror = False

    def watch(self, emit: events.Emit, event: events.RunEvent) -> None:
        if isinstance(event, events.Output):
            self.read(event.data[-_SIGN_BYTES:])
        elif isinstance(event, events.StepStarted):
            self.has_begun |= event.step > _SET_UP_STEP
        emit(event)

    def read(self, text: bytes) -> None:
        self.of_full_disk |= bool(_FULL_DISK.search(text))
        self.of_damaged_mirror |= bool(SIGNS_OF_DAMAGE.search(text))


class _NoStorage:
    """A shell's attempt is over, so it can reach no cache or artifact."""

    async def fetch_inputs(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        def refuse(*_: object, **__: object) -> NoReturn:
            raise HotlapError("a shell cannot reach the server's caches or artifacts")

        return refuse


class _ResumedStorage:
    """The earlier steps' artifacts are the run's only once the server has heard of the resume."""

    def __init__(self, storage: Storage, outbox: Outbox) -> None:
        self._storage = storage
        self._outbox = outbox

    async def artifacts(self, run: int | None = None) -> list[events.Artifact]:
        await self._outbox.is_delivered.wait()
        return await self._storage.artifacts(run)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._storage, name)


class AttemptRunner:
    def __init__(self, executor: JobExecutor, scratch: Path, batch_seconds: float = 0) -> None:
        """`scratch` lies in the state folder, and is cleared away when this process ends."""
        self.executor = executor
        self._scratch = scratch
        self.pace = BatchPace(batch_seconds)
        self._merging_artifact = asyncio.Lock()
        self._kept = KeptJobs(executor.setup.options.settings.home, scratch)
        self._health = MachineHealth(executor.setup.options, scratch)

    async def capacity(self) -> WorkerCapacity:
        capacity = await self.executor.current_capacity()
        trouble = await self._health.check()
        self._kept.drop_old(needs_room=bool(trouble))
        return structs.replace(capacity, trouble=trouble, kept=self._kept.listed())

    async def serve_shell(self, asked: ShellRequest, link: ShellLink) -> None:
        console = RemoteConsole(asked, link)
        await console.serve(self._shell(asked, console))

    async def _shell(self, asked: ShellRequest, console: RemoteConsole) -> ShellMessage:
        """Gives its last message."""
        if not (kept := self._kept.find(asked.run, asked.job)):
            return ShellMessage(notice=asked.not_kept, status=2)

        def emit(event: events.RunEvent) -> None:
            if isinstance(event, events.JobWaiting | events.Noted):
                text = event.reason if isinstance(event, events.JobWaiting) else event.text
                console.say(ShellMessage(notice=text))

        request, storage = kept.request, cast(Storage, _NoStorage())
        prepare = partial(self._inputs, request, storage, emit, kept)
        holder, match = f"shell in run {request.run}", Match(request.need)
        job = ReadyJob(request.run, request.spec, match, holder, emit, prepare)
        try:
            status = await self.executor.reopen(job, lambda one: one.debug(asked.script, console))
        except Exception as error:
            return ShellMessage(notice=failure_from(error, holder).reason, status=2)
        return ShellMessage(status=status)

    async def run(
        self,
        request: JobRequest,
        fetch_source: Callable[[], Coroutine[Any, Any, None]],
        storage: Storage,
        send: SendBatch,
        control: JobControl,
    ) -> JobEnded | AttemptLost:
        """`fetch_source` puts the commit in the mirror. It returns after the last event is sent."""
        signs = _Signs()
        try:
            await unless(control.is_stopped, fetch_source())
            signs.has_source = True
            ended = await self._run(request, storage, send, control, signs)
        except Interrupted:
            ended = JobEnded(0, "cancelled")
        except Exception as error:
            ended = failure_from(error, f"job {request.spec.number} of run {request.run}")
        if ended.conclusion != "failure":
            return ended
        signs.read(ended.reason.encode(errors="replace"))
        return await self._fault_of_machine(request, ended.reason, signs) or ended

    async def _fault_of_machine(
        self, request: JobRequest, reason: str, signs: _Signs
    ) -> AttemptLost | None:
        """The job's folder is gone by now, so a disk that the job itself filled has room again.

        The disk is asked after every failure, since many programs do not say why a write failed.
        """
        if trouble := await self._health.check(thoroughly=not signs.has_begun):
            return AttemptLost(trouble, is_excused=not signs.has_begun)
        if signs.of_damaged_mirror or not signs.has_source:
            mirror = mirror_folder(
                self.executor.setup.options.settings.home, request.source.identity
            )
            if await in_daemon_thread(discard_if_damaged, mirror):
                return AttemptLost("its copy of the repository was damaged, and is fetched anew")
        is_unprepared = signs.of_full_disk or NO_SUPERVISOR in reason
        if not signs.has_source or (is_unprepared and not signs.has_begun):
            return AttemptLost(reason or "the disk was full")
        return None

    async def _run(
        self,
        request: JobRequest,
        storage: Storage,
        send: SendBatch,
        control: JobControl,
        signs: _Signs,
    ) -> JobEnded:
        async with self.reporting(request.run, send, control) as outbox:
            emit = partial(signs.watch, outbox.emit)
            if request.resumes:
                storage = cast(Storage, _ResumedStorage(storage, outbox))
            job = ReadyJob(
                run=request.run,
                spec=request.spec,
                match=Match(request.need, note=request.note),
                holder=f"run {request.run}",
                emit=emit,
                prepare=partial(
                    self._inputs, request, storage, emit, self._to_resume(request, emit)
                ),
            )
            return await self.executor.run(job, control)

    @contextlib.asynccontextmanager
    async def reporting(
        self, run: int, send: SendBatch, control: JobControl
    ) -> AsyncIterator[Outbox]:
        """The block ends after the last event is sent."""
        with tempfile.TemporaryFile(dir=self._scratch) as spool:
            outbox = Outbox(send, spool, self.pace, run)
            sending = asyncio.create_task(outbox.send())
            sending.add_done_callback(lambda _: control.stop(kill=True))  # Its log is not kept.
            try:
                yield outbox
            finally:
                outbox.close()
                await sending

    def _to_resume(self, request: JobRequest, emit: events.Emit) -> KeptJob | None:
        kept = self._kept.find(*request.resumes) if request.resumes else None
        if request.resumes and not kept:
            emit(
                events.Noted(request.run, request.spec.number, "not resumed: it is no longer kept")
            )
        return kept

    @contextlib.contextmanager
    def _inputs(
        self, request: JobRequest, storage: Storage, emit: events.Emit, kept: KeptJob | None
    ) -> Iterator[JobInputs]:
        """Each attempt has an origin of its own, since a job may write to it."""
        source, options, setup = request.source, request.options, self.executor.setup
        settings, folder = setup.options.settings, self._scratch / os.urandom(8).hex()
        mirror = mirror_folder(settings.home, source.identity)
        tree = CommitTree(source, mirror, request.refs)
        replacements = {k: read_replacement(v, Path()) for k, v in settings.replace_actions.items()}
        skipped = (*options.skip_actions, *settings.skip_actions)
        remotes = Remotes(settings.home, source.server_url, offline=False)
        github = request.spec.contexts["github"]
        owner = downloads_owner(source, request.trust, github)
        warm = warm_options(
            settings,
            f"{source.identity} on server {request.fleet}",  # This machine may have local runs too.
            request.cache_scopes,
            wanted=request.warm,
            not_before=time.time() if github["event_name"] == "schedule" else 0,
            is_fork=request.trust == "fork",
        )
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(remove_tree, folder)
            cleanup.enter_context(using(mirror))
            saved = kept and structs.replace(
                cleanup.enter_context(kept.in_use()), from_step=request.from_step
            )
            snapshot = take_snapshot(tree, folder / source.name)
            publish(tree, snapshot, source.pushed)
            run = RunResources(
                id=request.run,
                emit=emit,
                storage=storage,
                snapshot=structs.replace(snapshot, git_dir=""),
                git_config=write_redirects(tree, snapshot, request.pushes),
                secrets=request.secrets,
                env=options.env,
                overrides=Overrides(options.skip_steps, skipped, replacements),
                merging_artifact=self._merging_artifact,
                warm=warm,
                keep=partial(self._kept.keep, request) if request.keep_seconds else None,
            )
            machine = setup.for_source(snapshot, [mirror], remotes, owner, cleanup)
            yield JobInputs(run, machine, saved or None)


def failure_from(error: Exception, title: str) -> JobEnded:
    """The result of an attempt that could not go on. The server knows the job's number."""
    if isinstance(error, HotlapError | OSError):
        return JobEnded(0, "failure", reason=str(error))
    _log.error("%s cannot go on", title, exc_info=error)
    return JobEnded(0, "failure", reason="it met a bug in Hotlap")
