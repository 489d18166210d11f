"""Runs the jobs that a server sends, in the server's own process or on a fleet's worker."""

import asyncio
import contextlib
import functools
import itertools
import logging
import operator
import os
import struct
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec import Struct, structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.devices.leases.queue import Need
from hotlap.devices.matching import Match
from hotlap.engine.messages import JobEnded
from hotlap.engine.spec import JobSpec
from hotlap.planning.commit_tree import CommitTree
from hotlap.planning.overrides import Overrides, read_replacement
from hotlap.planning.plan import JobOptions, RunSource, Trust
from hotlap.runner.resources import RunResources
from hotlap.runner.storage import Storage
from hotlap.sandbox.removal import remove_tree
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import publish, take_snapshot, write_redirects
from hotlap.store.files.layout import mirror_folder
from hotlap.worker.executor import JobControl, JobExecutor, JobInputs, ReadyJob
from hotlap.worker.machine import downloads_owner

_log = logging.getLogger(__name__)
_LENGTH = struct.Struct("<I")
_BATCH_BYTES = 1 << 20

ReportedEvent: Any = functools.reduce(
    operator.or_,
    (one for one in vars(events).values() if events.JobEvent in getattr(one, "__mro__", ())),
)
SendBatch = Callable[[int, list[msgspec.Raw]], Awaitable[None]]  # its number, and its events


class JobRequest(Struct, frozen=True):
    """What a machine needs for one attempt at a job. It holds secrets, so it is never stored."""

    attempt: int
    run: int
    spec: JobSpec
    need: Need
    source: RunSource
    refs: dict[str, str]  # the repository's branches and tags
    trust: Trust
    options: JobOptions
    secrets: dict[str, str]
    note: str = ""  # how the machine differs from what the job asked for


class AttemptRunner:
    def __init__(self, executor: JobExecutor, scratch: Path, batch_seconds: float = 0) -> None:
        """`scratch` lies in the state folder, and is cleared away when this process ends."""
        self.executor = executor
        self._scratch = scratch
        self._batch_seconds = batch_seconds
        self._merging_artifact = asyncio.Lock()

    async def run(
        self, request: JobRequest, storage: Storage, send: SendBatch, control: JobControl
    ) -> JobEnded:
        """The commit must be in this machine's mirror. It returns after the last event is sent."""
        with tempfile.TemporaryFile(dir=self._scratch) as spool:
            outbox = Outbox(send, spool, self._batch_seconds)
            sending = asyncio.create_task(outbox.send())
            sending.add_done_callback(lambda _: control.stop(kill=True))  # Its log is not kept.
            job = ReadyJob(
                run=request.run,
                spec=request.spec,
                match=Match(request.need, note=request.note),
                holder=f"run {request.run}",
                emit=outbox.emit,
                prepare=partial(self._inputs, request, storage, outbox.emit),
            )
            try:
                return await self.executor.run(job, control)
            finally:
                outbox.close()
                await sending

    @contextlib.contextmanager
    def _inputs(
        self, request: JobRequest, storage: Storage, emit: events.Emit
    ) -> Iterator[JobInputs]:
        """Each attempt has an origin of its own, since a job may write to it."""
        source, options, setup = request.source, request.options, self.executor.setup
        settings, folder = setup.options.settings, self._scratch / str(request.attempt)
        mirror = mirror_folder(settings.home, source.identity)
        tree = CommitTree(source, mirror, request.refs)
        replacements = {k: read_replacement(v, Path()) for k, v in settings.replace_actions.items()}
        skipped = (*options.skip_actions, *settings.skip_actions)
        remotes = Remotes(settings.home, source.server_url, offline=False)
        owner = downloads_owner(source, request.trust, request.spec.contexts["github"])
        try:
            snapshot = take_snapshot(tree, folder / source.name)
            publish(tree, snapshot, source.pushed)
            run = RunResources(
                id=request.run,
                emit=emit,
                storage=storage,
                snapshot=structs.replace(snapshot, git_dir=""),
                git_config=write_redirects(tree, snapshot),
                secrets=request.secrets,
                env=options.env,
                overrides=Overrides(options.skip_steps, skipped, replacements),
                merging_artifact=self._merging_artifact,
            )
            yield JobInputs(run, setup.for_source(snapshot, [mirror], remotes, owner))
        finally:
            remove_tree(folder)


def failure_from(error: Exception, title: str) -> JobEnded:
    """The result of an attempt that could not go on. The server knows the job's number."""
    if isinstance(error, HotlapError | OSError):
        return JobEnded(0, "failure", reason=str(error))
    _log.error("%s cannot go on", title, exc_info=error)
    return JobEnded(0, "failure", reason="it met a bug in Hotlap")


class Outbox:
    """Sends a job's events in numbered batches. Those that wait are on disk, however many."""

    def __init__(self, send: SendBatch, spool: BinaryIO, batch_seconds: float) -> None:
        """An event waits for up to `batch_seconds`, so that others can go with it."""
        self._send = send
        self._batch_seconds = batch_seconds
        self._spool = spool.fileno()
        self._read = self._written = 0
        self._has_news = asyncio.Event()
        self._closed = asyncio.Event()

    def emit(self, event: events.RunEvent) -> None:
        data = msgspec.msgpack.encode(event)
        record, at = memoryview(_LENGTH.pack(len(data)) + data), self._written
        while record:  # A full disk first shortens a write, and refuses only the next.
            size = os.pwrite(self._spool, record, at)
            record, at = record[size:], at + size
        self._written = at
        self._has_news.set()

    def close(self) -> None:
        self._closed.set()
        self._has_news.set()

    async def send(self) -> None:
        """Returns once it is closed and the server has everything."""
        numbers = itertools.count(1)
        while True:
            await self._has_news.wait()
            if self._batch_seconds and self._written - self._read < _BATCH_BYTES:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._closed.wait(), self._batch_seconds)
            if batch := self._take():
                await self._send(next(numbers), batch)
            if self._read == self._written:
                if self._closed.is_set():
                    return
                self._has_news.clear()
                self._read = self._written = 0
                os.ftruncate(self._spool, 0)

    def _take(self) -> list[msgspec.Raw]:
        batch, end = [], min(self._written, self._read + _BATCH_BYTES)
        while self._read < end:
            (size,) = _LENGTH.unpack(os.pread(self._spool, _LENGTH.size, self._read))
            batch.append(msgspec.Raw(os.pread(self._spool, size, self._read + _LENGTH.size)))
            self._read += _LENGTH.size + size
        return batch
