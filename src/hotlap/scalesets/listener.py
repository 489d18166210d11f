"""Keeps one scale set and its session alive on GitHub, and passes on what that says."""

import asyncio
import contextlib
import logging
import socket

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Interrupted, in_daemon_thread, unless
from hotlap.github.rest import GitHubError
from hotlap.github.scale_sets.messages import MessageBatch, ScaleSet
from hotlap.github.scale_sets.session import MessageSession
from hotlap.scalesets.autoscaler import Autoscaler
from hotlap.scalesets.backoff import Backoff
from hotlap.scalesets.registry import Registry
from hotlap.store.registrations import Registration

_log = logging.getLogger(__name__)


class ScaleSetListener:
    def __init__(self, registry: Registry, scaler: Autoscaler) -> None:
        self.scaler = scaler
        self._offer = scaler.offer
        self._registry = registry
        self._capacity_changed = asyncio.Event()

    async def create(self) -> ScaleSet:
        """One that exists may be another machine's, so it is ours only once we have its session."""
        client, offer = self._registry.client, self._offer
        group = await in_daemon_thread(client.group_id, offer.rule.group)
        found = await in_daemon_thread(client.find_scale_set, offer.name, group)
        if found and {one.name.lower() for one in found.labels} == {*map(str.lower, offer.labels)}:
            return found
        saved = await in_daemon_thread(
            client.save_scale_set, offer.name, group, offer.labels, found
        )
        if not found:
            self._registry.made.add(Registration("scale set", saved.id, offer.name))
        return saved

    async def listen(self) -> None:
        backoff, session = Backoff(), None
        while True:
            try:
                session = session or await self._open_session()
                await self._poll(session)
                backoff.reset()
            except HotlapError as error:
                if isinstance(error, GitHubError) and not error.is_transient:
                    session = None  # It has expired, or the scale set is gone.
                await backoff.after(error, self._offer.name)

    def accept_jobs(self, is_accepting: bool) -> None:
        if (capacity := self._offer.capacity if is_accepting else 0) != self.scaler.capacity:
            self.scaler.set_capacity(capacity)
            self._capacity_changed.set()

    async def _open_session(self) -> MessageSession:
        """GitHub refuses a new one while it believes in the last."""
        registry, scale_set = self._registry, (await self.create()).id
        for last in registry.made.all():
            if (last.kind, last.scale_set) == ("session", scale_set):
                await self._end_session(last)
        owner = socket.gethostname()
        session = await in_daemon_thread(MessageSession, registry.client, scale_set, owner)
        registry.made.add(Registration("scale set", scale_set, self._offer.name))
        registry.made.add(Registration("session", scale_set, session.grant.session_id))
        _log.info("%s: listening for jobs", self._offer.name)
        self.scaler.begin_session(scale_set)
        self.scaler.scale(session.grant.statistics.assigned if session.grant.statistics else 0)
        return session

    async def _end_session(self, session: Registration) -> None:
        try:
            await self._registry.remove(session)
        except GitHubError as error:
            if error.is_transient:
                raise

    async def _poll(self, session: MessageSession) -> None:
        self._capacity_changed.clear()
        polling = in_daemon_thread(session.next_batch, self.scaler.capacity)
        with contextlib.suppress(Interrupted):  # What is not acknowledged comes again.
            if batch := await unless(self._capacity_changed, polling):
                await self._obey(session, batch)

    async def _obey(self, session: MessageSession, batch: MessageBatch) -> None:
        """Doing so twice does no harm."""
        jobs = batch.jobs
        for message in jobs:
            self.scaler.hear(message)
        if batch.statistics:
            self.scaler.scale(batch.statistics.assigned)
        available = [
            one.runner_request_id or 0 for one in jobs if one.message_type == "JobAvailable"
        ]
        if available and self.scaler.capacity:
            await in_daemon_thread(session.acquire, available)
        await in_daemon_thread(session.acknowledge, batch)
