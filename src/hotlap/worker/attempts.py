"""Runs the jobs that a server sends, in the server's own process or on a fleet's worker."""

import asyncio
import contextlib
import logging
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.devices.leases.queue import Need
from hotlap.devices.matching import Match
from hotlap.engine.messages import JobEnded
from hotlap.engine.spec import JobSpec
from hotlap.planning.commit_tree import CommitTree
from hotlap.planning.overrides import Overrides
from hotlap.planning.plan import JobOptions, RunSource, Trust
from hotlap.runner.resources import RunResources
from hotlap.runner.storage import Storage
from hotlap.sandbox.removal import remove_tree
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import publish, take_snapshot, write_redirects
from hotlap.store.files.layout import mirror_folder
from hotlap.worker.executor import JobControl, JobExecutor, JobInputs, ReadyJob
from hotlap.worker.outbox import Outbox, SendBatch

_log = logging.getLogger(__name__)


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
        replacements = {k: Path(path).expanduser() for k, path in settings.replace_actions.items()}
        skipped = (*options.skip_actions, *settings.skip_actions)
        remotes = Remotes(settings.home, source.server_url, offline=False)
        # Forks have download caches of their own, or they could plant a package for others.
        owner = f"{source.identity} forks" if request.trust == "fork" else source.identity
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
